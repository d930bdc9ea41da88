#include "recorder/counters/ring.h"

#include <string.h>

#include "common/record.h"

const struct perf_event_header *ring_record(const struct ring *ring, uint64_t position,
					    uint64_t head, struct ring_scratch *scratch)
{
	/* Sizes are multiples of 8, so a header itself never wraps. */
	size_t offset = position & (ring->size - 1);
	const struct perf_event_header *record = record_at(ring->data, offset);
	size_t size = record->size;
	size_t before_end = ring->size - offset;

	if (!size || size % 8 || size > head - position || size > ring->size)
		return NULL;
	if (size <= before_end)
		return record;
	memcpy(scratch, record, before_end);
	memcpy((char *)scratch + before_end, ring->data, size - before_end);
	return record_at(scratch, 0);
}
