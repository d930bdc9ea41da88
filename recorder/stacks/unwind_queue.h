/* recorder/stacks/unwind_queue.h: the records that wait for their turn to be unwound, or applied.
 * Copying a stack out of its ring costs more than walking it, so a sample may be only borrowed.
 * A zeroed queue is empty. */
#pragma once
#include "recorder/tasks/timeline.h"

struct unwind_queue {
	struct timeline timeline; /* with a struct loan for each borrowed sample */
	size_t bytes;             /* of what it still lists */
	size_t borrowed;
};

#define RECORD_LOAN UINT32_C(0) /* no record has this type */

struct loan {
	struct perf_event_header header;
	const struct perf_event_header *record;
};

/* These return 0 or -ENOMEM. */
int unwind_queue_copy(struct unwind_queue *queue, const struct perf_event_header *record,
		      uint64_t time);
int unwind_queue_borrow(struct unwind_queue *queue, const struct perf_event_header *record,
			uint64_t time);

/* Removes the first `count` entries, each of which has been given to unwind_queue_spend(). */
int unwind_queue_drop(struct unwind_queue *queue, size_t count);

static inline void unwind_queue_spend(struct unwind_queue *queue, size_t index)
{
	const struct perf_event_header *held = timeline_record(&queue->timeline, index);

	queue->bytes -= held->size;
	queue->borrowed -= held->type == RECORD_LOAN;
}

static inline const struct perf_event_header *unwind_queue_record(const struct unwind_queue *queue,
								  size_t index)
{
	const struct perf_event_header *held = timeline_record(&queue->timeline, index);

	return held->type == RECORD_LOAN ? ((const struct loan *)held)->record : held;
}
