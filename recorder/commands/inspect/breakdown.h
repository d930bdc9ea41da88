/* recorder/commands/inspect/breakdown.h: where the bytes of a capture go. */
#pragma once
#include "common/feature_parse.h"
#include "common/reader.h"
#include "common/tally.h"
#include "recorder/commands/inspect/costs.h"

#define BREAKDOWN_TOP_PROCESSES 10

struct event_breakdown {
	uint64_t bytes, period;
	uint64_t lost_samples, throttles;
};

/* The parts of samples that can be large, in bytes. */
struct sample_parts {
	uint64_t chains, stacks, stack_padding, raw, branches;
};

/* Sizes are those before compression, except in the rows of the compressed records themselves. */
struct breakdown {
	const struct capture *capture;
	struct tally tally;
	struct event_breakdown *events; /* by index */
	struct sample_parts parts;
	struct costs costs;
	uint64_t lost_samples;
	uint64_t malformed; /* kernel records that fit no event */
	uint64_t packed_bytes, unpacked_bytes;
};

/* Reads all the data. `breakdown` is zeroed, borrows from the reader, and needs breakdown_done().
 */
int breakdown_take(struct breakdown *breakdown, struct reader *reader, struct error *err);
void breakdown_done(struct breakdown *breakdown);

/* RECORD_TYPE_END stands for all the types that have no name, and those have empty rows. */
struct tally_row breakdown_row(const struct breakdown *breakdown, uint32_t type);

/* The file's size, were it not compressed. */
uint64_t breakdown_plain_size(const struct breakdown *breakdown);

/* `bytes` as a fraction of that. */
double breakdown_share(const struct breakdown *breakdown, uint64_t bytes);

/* Whether its samples are folded ones, whose count is not the number taken. */
static inline bool breakdown_is_compact(const struct breakdown *breakdown)
{
	return features_version_has(&breakdown->capture->features, "compact");
}

/* Whether the file says that records of this type were left out. */
bool breakdown_type_is_pruned(const struct breakdown *breakdown, uint32_t type);

/* Appends one line on how to make the file smaller, or nothing. */
void breakdown_advise(const struct breakdown *breakdown, struct buf *out);
