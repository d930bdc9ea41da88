#include "recorder/stacks/unwind_queue.h"

#include <string.h>

int unwind_queue_copy(struct unwind_queue *queue, const struct perf_event_header *record,
		      uint64_t time)
{
	TRY(timeline_add(&queue->timeline, record, time));
	queue->bytes += record->size;
	return 0;
}

int unwind_queue_borrow(struct unwind_queue *queue, const struct perf_event_header *record,
			uint64_t time)
{
	struct loan loan = { { RECORD_LOAN, .size = sizeof(loan) }, record };

	TRY(unwind_queue_copy(queue, &loan.header, time));
	queue->borrowed++;
	return 0;
}

/* A backlog may last for many rounds, so its bytes are moved only once half of them are dead. */
int unwind_queue_drop(struct unwind_queue *queue, size_t count)
{
	struct timeline *timeline = &queue->timeline;

	if (!count || queue->bytes <= timeline->records.size / 2)
		return timeline_drop(timeline, count);
	timeline->count -= count;
	memmove(timeline->entries, timeline->entries + count,
		timeline->count * sizeof(*timeline->entries));
	return 0;
}
