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
	uint64_t shallow;    /* stacks of which the kernel was asked for STACK_SIZE_SHALLOW */
	uint64_t deep;       /* stacks for which that was, or would have been, too little */
	uint32_t short_size; /* the largest SIZE of an event whose copy was too short */
	size_t workers;      /* the most threads that unwound at one time */
	const struct cfi_store_stats *files;
};

/* Set the first group, which is borrowed, and zero the rest. */
struct sample_unwinder {
	const struct schema *schema;
	struct unwind_tasks *tasks; /* at the time of the sample */
	struct cfi_store *store;
	bool may_be_shallow; /* a sample with no user chain has room for only STACK_SIZE_SHALLOW */

	struct unwind_stats stats;
};

/* Marks a sample that was left only the top of its stack. The kernel never sets this bit. */
#define MISC_TOP_ONLY PERF_RECORD_MISC_EXT_RESERVED

/* How much a sample may cost. */
enum unwind_effort {
	EFFORT_FULL,
	EFFORT_NO_WAITING, /* it ends at the first file that is not ready */
	EFFORT_LEAST,      /* and after a few frames */
};

/* What the stats take from one walk. */
struct walk_result {
	uint16_t frames;
	uint8_t end;
	bool shallow : 1, deep : 1;
};

/* A sample that was unwound ahead of its turn. */
struct early_walk {
	struct space *space; /* the mappings that it had, or NULL if it was left for its turn */
	const struct buf *out;
	uint32_t at; /* of the finished sample in `out` */
	struct walk_result result;
};

/* Does as much of unwind_sample() as changes nothing but `out`, so several threads may call it
 * while nothing else is called. It takes any record. */
struct early_walk unwind_sample_early(const struct sample_unwinder *unwinder,
				      const struct perf_event_header *record, struct buf *out);

/* In its turn: adds that sample to `out`, or gives false if it must be unwound after all. */
bool unwind_sample_finish(struct sample_unwinder *unwinder, const struct early_walk *early,
			  struct buf *out);

/* Adds the sample to `out` with a call chain for its stack. Returns 1, 0 if it has to wait for the
 * store's worker, or -EBADMSG. */
int unwind_sample(struct sample_unwinder *unwinder, const struct perf_event_header *record,
		  enum unwind_effort effort, struct buf *out);

/* Asks the CPU for a sample's fields, which lie at its two ends. */
static inline void unwind_sample_prefetch(const struct perf_event_header *record)
{
	for (size_t at = 64; at < 512; at += 64)
		__builtin_prefetch((const char *)record + at);
	__builtin_prefetch((const char *)record + record->size - 8);
}
