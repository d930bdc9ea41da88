/* recorder/compact/interval.h: the distinct stacks of one interval, and whose they are.
 * Only its end tells which tasks were brief, so stacks are kept by task until then. */
#pragma once
#include "recorder/compact/emit.h"

/* The notes of each process in the table that the samples are read by. Zero them at an exec. */
struct interval_notes {
	uint64_t run;
};

/* Set the first two members, and zero the rest. */
struct interval {
	struct task_table *tasks;
	struct addresses *addresses;

	uint64_t first_time, last_time; /* of its samples */
	struct key_table stacks;        /* to the sum of their periods */
	struct key_table threads;       /* and at the end, to the place of their owners */
	struct key_table runs;          /* to what their samples have shown of them */
	struct key_table owners;
	struct folded_stack *scratch;

	/* These outlast the interval. */
	struct key_table merged_ids;
	uint32_t merged_count;
	uint64_t run_count;
};

void interval_done(struct interval *interval);

static inline bool interval_is_empty(const struct interval *interval)
{
	return !interval->stacks.entries.size;
}

size_t interval_bytes(const struct interval *interval);

/* The table of tasks must be at the sample's time. Returns 0 or -ENOMEM. */
int interval_add(struct interval *interval, const struct schema_event *event, uint16_t misc,
		 const struct sample *sample);

/* Whether any stack has an address in this part of the kernel. */
bool interval_touches(const struct interval *interval, uint64_t start, uint64_t length);

/* Writes and forgets the stacks. Tasks that were born since `brief_from` and have ended are merged.
 * Adds the samples written to `count`. */
int interval_end(struct interval *interval, struct emitter *emitter, uint64_t brief_from,
		 uint64_t *count, struct error *err);

/* Merged tasks get new ids from now on. The interval must be empty. */
void interval_forget_ids(struct interval *interval);
