/* common/tally.h: counts of the records that pass a point. */
#pragma once
#include "common/record.h"

struct tally_row {
	uint64_t count, bytes;
};

struct tally {
	struct tally_row types[RECORD_TYPE_END + 1]; /* the last row is every unknown type */
	uint64_t *samples;                           /* by event index */
	size_t event_count;
	uint64_t first_sample_time, last_sample_time; /* 0 without a timed sample */
	uint64_t newest_time;                         /* of any record */
	uint64_t lost_records;                        /* the sum over LOST records */
};

/* Returns 0 or -ENOMEM. */
int tally_init(struct tally *tally, size_t event_count);
void tally_done(struct tally *tally);

void tally_records(struct tally *tally, const struct schema *schema, const void *data, size_t size);

/* Adds `from`, which counts the same events, to `to`. */
void tally_merge(struct tally *to, const struct tally *from);

/* Whether records of this type describe tasks and their code rather than samples or the file. */
bool record_type_is_sideband(uint32_t type);
struct tally_row tally_sideband(const struct tally *tally);
