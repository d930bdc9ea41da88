#include "recorder/engine/drain.h"

#include <string.h>

#include "common/record.h"

/* Small enough to stay in the CPU's nearest cache on its way through the stages. The writer's copy
 * reads further ahead than this, and so fetches the next batch. */
#define BATCH_SIZE (8 * KIB)

/* Of a sample with a stack copy, most stages read only the two ends. */
#define LARGE_RECORD (4 * KIB)
#define LARGE_BATCH_SIZE (32 * KIB)
#define PREFETCHED_SAMPLES 10

/* A round that finds nothing shows that time has moved on from the newest record, by this at least.
 * Stages can then let go of that record too. */
#define SILENCE_NS 100

/* What mostly holds a sample's fields before its stack, and after it. */
#define SAMPLE_HEAD (2 * KIB)
#define SAMPLE_TAIL 64

#define SWITCH_ROOM 256 /* enough for that record, and for a LOST record before it */

static uint64_t time_of(const struct drain *drain, const struct perf_event_header *record)
{
	return drain->counters ? counters_record_time(drain->counters, record)
			       : record_time(record_event(drain->schema, record), record);
}

/* Times rise along a ring, bar an interrupt inside a write, so the last of a row of samples stands
 * for it. A horizon that is too low is safe. */
static void note_time(struct drain *drain, const struct perf_event_header *record)
{
	drain->newest_time = MAX(drain->newest_time, time_of(drain, record));
}

/* `old_tail` is what the kernel had until just now. */
static void watch_room(struct drain *drain, struct ring *ring, uint64_t old_tail)
{
	uint64_t limit = old_tail + ring->size - SWITCH_ROOM;

	if (!ring->full_at && ring_head_after_release(ring) > limit)
		ring->full_at = limit;
	if (ring->full_at && ring_tail(ring) + ring->lent > ring->full_at) {
		drain->full_since = MIN(drain->full_since ?: UINT64_MAX, ring->batch_time ?: 1);
		ring->full_at = 0;
	}
}

static void release(struct drain *drain, struct ring *ring, size_t size)
{
	uint64_t old_tail = ring_tail(ring);

	ring_release(ring, old_tail + size);
	if (drain->watches_room)
		watch_room(drain, ring, old_tail);
}

static void note_trouble(struct drain *drain, const struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_THROTTLE) {
		drain->throttles++;
	} else if (record->type == PERF_RECORD_LOST && record->size >= sizeof(struct lost_record)) {
		drain->loss_reports++;
		drain->lost_records += ((const struct lost_record *)record)->count;
	}
}

/* Where two records of this size meet in the next batch. */
static void prefetch_ends(const struct perf_event_header *record)
{
	const char *seam =
		(const char *)record + (LARGE_BATCH_SIZE / record->size + 2) * record->size;

	for (int at = -64; at < 320; at += 64)
		__builtin_prefetch(seam + at);
}

/* The size of a batch of whole records at `data`, within `room` bytes. 0 if the first is not. */
static size_t measure_batch(struct drain *drain, const void *data, size_t room)
{
	size_t size = 0;
	size_t most =
		MIN(room, record_at(data, 0)->size < LARGE_RECORD ? BATCH_SIZE : LARGE_BATCH_SIZE);

	while (size < most) {
		const struct perf_event_header *record = record_at(data, size);

		if (!record->size || record->size % 8 || record->size > room - size)
			break;
		size_t run = record->size;

		if (record->type != PERF_RECORD_SAMPLE) {
			note_trouble(drain, record);
		} else if (record->size >= LARGE_RECORD) {
			drain->large_size = record->size;
			prefetch_ends(record);
		} else {
			run = (size_t)((const char *)record_run_end(record, record_at(data, most)) -
				       (const char *)record);
		}
		size += run;
		if (record->type != PERF_RECORD_SAMPLE || size >= most ||
		    record_at(data, size)->type != PERF_RECORD_SAMPLE)
			note_time(drain, record_at(data, size - record->size));
	}
	return size;
}

static void copy_out(struct drain *drain, const struct ring *ring, uint64_t position, size_t from,
		     size_t to)
{
	size_t offset = (position + from) & (ring->size - 1);
	size_t first = MIN(to - from, ring->size - offset);

	memcpy(mempcpy((char *)&drain->scratch + from, ring->data + offset, first), ring->data,
	       to - from - first);
}

/* As ring_record(). A sample that will be unwound is mostly padding, which nothing then reads, and
 * in the rings of a large machine one in 16 wraps. */
static const struct perf_event_header *join_wrapped(struct drain *drain, const struct ring *ring,
						    uint64_t tail, uint64_t head)
{
	const struct perf_event_header *record = record_at(ring->data, tail & (ring->size - 1));
	const struct perf_event_header *joined = record_at(&drain->scratch, 0);
	size_t size = record->size;
	struct sample sample;

	if (!drain->lends || record->type != PERF_RECORD_SAMPLE || size < 2 * SAMPLE_HEAD ||
	    size % 8 || size > MIN(head - tail, ring->size))
		return ring_record(ring, tail, head, &drain->scratch);
	copy_out(drain, ring, tail, 0, SAMPLE_HEAD);
	copy_out(drain, ring, tail, size - SAMPLE_TAIL, size);

	const struct schema_event *event = record_event(drain->schema, joined);

	if (!event || sample_parse(event, joined, &sample) < 0 || sample.stack_at >= SAMPLE_HEAD ||
	    sample.rest_at < size - SAMPLE_TAIL + 8)
		return ring_record(ring, tail, head, &drain->scratch);
	copy_out(drain, ring, tail, SAMPLE_HEAD,
		 MAX(sample.stack_at + 8 + sample.stack_copied, SAMPLE_HEAD));
	return joined;
}

static uint64_t charged(const struct drain *drain)
{
	return drain->bytes - drain->spared;
}

static int drain_ring(struct drain *drain, struct ring *ring, uint64_t stop_at, struct error *err)
{
	uint64_t head = ring_head(ring);
	uint64_t tail = ring_tail(ring) + ring->lent;
	uint64_t loss_reports = drain->loss_reports;

	drain->lent = (struct iovec){ (void *)ring->data, drain->lends ? ring->size : 0 };
	while (tail != head && charged(drain) < stop_at) {
		size_t offset = tail & (ring->size - 1);
		const void *batch = ring->data + offset;
		size_t size = measure_batch(drain, batch, MIN(head - tail, ring->size - offset));

		if (!size) {
			const struct perf_event_header *wrapped =
				join_wrapped(drain, ring, tail, head);

			if (!wrapped)
				return error_plain(
					err, EPROTO,
					"the ring of CPU %d holds a record of impossible size",
					ring->cpu);
			batch = wrapped;
			size = measure_batch(drain, wrapped, wrapped->size);
		}

		if (drain->watches_room)
			ring->batch_time = time_of(drain, batch);

		int rc = stage_records(drain->first, batch, size, err);

		tail += size;
		drain->bytes += size;
		ring->overflowed |= drain->loss_reports != loss_reports;
		if (drain->lends || ring->lent)
			ring->lent += size;
		else
			release(drain, ring, size);
		if (ring->lent && drain->watches_room)
			watch_room(drain, ring, ring_tail(ring));
		if (rc < 0)
			return rc;
	}
	return 0;
}

/* Each large sample begins on a page of its own, and on a large machine a ring has only a few. So
 * the CPU is asked for the next ring's all at once, as if they were as long as the last. */
static void prefetch_ring(const struct drain *drain, const struct ring *ring)
{
	uint64_t at = ring_tail(ring) + ring->lent;
	uint64_t end = MIN(ring_head(ring), at + PREFETCHED_SAMPLES * drain->large_size);

	for (; at < end; at += drain->large_size) {
		__builtin_prefetch(ring->data + (at & (ring->size - 1)));
		__builtin_prefetch(ring->data + ((at + 32) & (ring->size - 1)));
	}
}

static int drain_pass(struct drain *drain, struct ring *rings, size_t count, uint64_t stop_at,
		      struct error *err)
{
	for (size_t i = 0, at = drain->first_ring; i < count; i++, at++) {
		at = at < count ? at : 0;
		if (drain->large_size && at + 2 < count) {
			__builtin_prefetch(&rings[at + 2].control->data_head);
			prefetch_ring(drain, &rings[at + 1]);
		}
		/* Once the copy is empty, a fetch fails only if the reader has made a later one. */
		if (rings[at].copy && !ring_fetch(rings[at].copy)) {
			TRY(drain_ring(drain, &rings[at], stop_at, err));
			ring_fetch(rings[at].copy);
		}
		if (ring_head(&rings[at]) == ring_tail(&rings[at]) + rings[at].lent)
			continue;
		TRY(drain_ring(drain, &rings[at], stop_at, err));
		if (charged(drain) >= stop_at) {
			drain->first_ring = at + 1; /* so that no ring always goes short */
			break;
		}
	}
	return 0;
}

/* Whatever is older than a record seen in one pass was in its ring by the end of that pass, so the
 * next pass has it. A second pass at once is nearly free, and keeps the horizon close. */
int drain_round(struct drain *drain, struct ring *rings, size_t count, uint64_t budget,
		struct error *err)
{
	uint64_t start = drain->bytes;
	uint64_t stop_at = charged(drain) + MIN(budget, UINT64_MAX - charged(drain));

	TRY(drain_pass(drain, rings, count, stop_at, err));

	uint64_t seen = drain->newest_time;

	if (drain->bytes != start && charged(drain) < stop_at)
		TRY(drain_pass(drain, rings, count, stop_at, err));
	if (charged(drain) < stop_at && seen)
		drain->horizon =
			MAX(drain->horizon, seen + (drain->bytes == start ? SILENCE_NS : 0));
	TRY(stage_round(drain->first, drain->horizon, err));
	for (struct ring *ring = rings; ring < rings + count; ring++)
		if (ring->lent) {
			size_t size = ring->lent;

			ring->lent = 0;
			release(drain, ring, size);
		}
	return 0;
}

/* A ring that is half full has asked to be drained. One that has lent that half may use up half of
 * the rest. */
bool drain_is_urgent(const struct ring *rings, size_t count)
{
	for (const struct ring *ring = rings; ring < rings + count; ring++)
		if (ring_head(ring) - ring_tail(ring) > ring->size / 4 * (ring->lent ? 3 : 2))
			return true;
	return false;
}
