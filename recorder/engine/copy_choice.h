/* recorder/engine/copy_choice.h: how much of each stack `unwind` has the kernel copy.
 * It begins with all. Once stacks have long been shallow it copies less, which takes an eighth of
 * the ring and spares the program two page faults in the kernel for each sample. The first stack
 * that needs more ends that for good, so a capture has at most one short run of stacks that were
 * cut. */
#pragma once
#include "recorder/counters/counters.h"
#include "recorder/stacks/unwind_sample.h"

/* A zeroed one is at the start. */
struct copy_choice {
	uint64_t deep;         /* as last seen in the stats */
	uint64_t since_ns;     /* when that was first so, on CLOCK_MONOTONIC */
	uint64_t since_stacks; /* and how many stacks there had been */
	uint64_t repeat_ns;    /* when to tell the counters again, or 0 */
};

/* Call it after each round. Returns whether it wants another at once, or -errno. */
int copy_choice_update(struct copy_choice *choice, const struct unwind_stats *stats,
		       struct counters *counters, struct error *err);
