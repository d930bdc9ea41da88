/* recorder/commands/inspect/census.h: where the bytes of a capture go. */
#pragma once
#include "common/reader.h"
#include "common/tally.h"
#include "recorder/commands/inspect/costs.h"

#define CENSUS_TOP_PROCESSES 10

struct event_census {
	uint64_t bytes, period;
	uint64_t lost_samples, throttles;
};

/* The parts of samples that can be large, in bytes. */
struct sample_parts {
	uint64_t chains, stacks, stack_padding, raw, branches;
};

/* Sizes are those before compression, except in the rows of the compressed records themselves. */
struct census {
	const struct capture *capture;
	struct tally tally;
	struct event_census *events; /* by index */
	struct sample_parts parts;
	struct costs costs;
	uint64_t lost_samples;
	uint64_t malformed; /* kernel records that fit no event */
	uint64_t packed_bytes, unpacked_bytes;
};

/* Reads all the data. `census` is zeroed, borrows from the reader, and needs census_done(). */
int census_take(struct census *census, struct reader *reader, struct error *err);
void census_done(struct census *census);

/* RECORD_TYPE_END stands for all the types that have no name, and those have empty rows. */
struct tally_row census_row(const struct census *census, uint32_t type);

/* The file's size, were it not compressed. */
uint64_t census_plain_size(const struct census *census);

/* `bytes` as a fraction of that. */
double census_share(const struct census *census, uint64_t bytes);

/* Whether the file says that records of this type were left out. */
bool census_type_is_pruned(const struct census *census, uint32_t type);

/* Appends one line on how to make the file smaller, or nothing. */
void census_advise(const struct census *census, struct buf *out);
