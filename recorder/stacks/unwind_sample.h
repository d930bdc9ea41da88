/* recorder/stacks/unwind_sample.h: one sample, from registers and stack bytes to a call chain. */
#pragma once
#include "recorder/stacks/cfi_store.h"
#include "recorder/stacks/unwind_tasks.h"

#define UNWIND_DEPTH_MAX 1024 /* user frames in a chain */

struct unwind_stats {
	uint64_t stacks; /* samples with user registers */
	uint64_t frames;
	uint64_t ends[WALK_END_COUNT];
	uint64_t without_registers;
	uint64_t precise;    /* stacks whose IP is from an earlier instant than their copy */
	uint32_t short_size; /* the largest size asked for that was too short */
	const struct cfi_store_stats *files;
};

/* Set the first group, which is borrowed, and zero the rest. */
struct sample_unwinder {
	const struct schema *schema;
	struct unwind_tasks *tasks; /* at the time of the sample */
	struct cfi_store *store;

	struct unwind_stats stats;
	uint64_t frames[UNWIND_DEPTH_MAX];
};

/* Marks a sample that was left only the top of its stack. The kernel never sets this bit. */
#define MISC_TOP_ONLY PERF_RECORD_MISC_EXT_RESERVED

/* How much a sample may cost. */
enum unwind_effort {
	EFFORT_FULL,
	EFFORT_NO_WAITING, /* it ends at the first file that is not ready */
	EFFORT_LEAST,      /* and after a few frames */
};

/* Adds the sample to `out` with a call chain for its stack, or returns false if it has to wait for
 * the store's worker. The sample is known to parse. */
bool unwind_sample(struct sample_unwinder *unwinder, const struct perf_event_header *record,
		   enum unwind_effort effort, struct buf *out);
