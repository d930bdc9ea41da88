/* recorder/compact/compact.h: the stage that makes each interval's equal stacks one sample.
 * It reads its records as a reader would read one file, in time order, and writes other sideband
 * for the samples that it makes. What is about no task passes, with a time inside its interval. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"

#define COMPACT_INTERVAL_DEFAULT (10 * NS_PER_SEC)
#define COMPACT_STACKS_CAP (4 * MIB)

struct compact_setup {
	const struct schema *schema; /* borrowed */
	uint64_t ignored_fields;     /* that are dropped, not refused */
	uint64_t interval_ns;
	bool ended_by_caller; /* and not by the records' times, which stand still on an idle machine
			       */
	size_t stacks_cap;    /* at which an interval ends early */
	size_t queue_cap;     /* of records that wait for their round, or 0 for none */
};

struct compact_stats {
	const uint64_t *taken; /* samples, by event index */
	uint64_t samples_in, samples_out;
	uint64_t intervals, ended_early;
	uint64_t malformed;
	uint64_t unsure; /* samples that a cap may have cost their names */
	bool met_jitdump;
};

/* Refuses events that cannot be folded. The caller sets `next`, and frees the stage by its `free`
 * hook. */
int compact_stage_new(const struct compact_setup *setup, struct stage **ret, struct error *err);

/* That of the records which it hands on. */
const struct schema *compact_stage_schema(const struct stage *stage);

/* Hands on all that the last round vouched for, and ends a round. */
int compact_stage_end_interval(struct stage *stage, struct error *err);

const struct compact_stats *compact_stage_stats(const struct stage *stage);

/* Says the lines of a closing report. `again` means that the input was compact too. */
void compact_report(const struct compact_stats *stats, bool again);
