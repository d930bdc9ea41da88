/* recorder/counters/ring.h: the reading side of one perf ring.
 * A single thread drains each ring. Nothing here allocates, blocks or makes a system call, so a
 * ring in ordinary memory works as well as the kernel's. */
#pragma once
#include "common/format.h"

struct ring {
	struct perf_event_mmap_page *control;
	const uint8_t *data;
	size_t size;     /* a power of two */
	int fd;          /* readable when the ring has filled to its watermark */
	int cpu;         /* or -1 */
	bool overflowed; /* whoever drains it sets this at a LOST record */
	size_t lent;     /* and keeps here how much it has read and not yet released */
	uint64_t watched_tail, loss_told_by; /* positions, for untold_loss.h */

	/* For drain.watches_room: where it was full, and the time of the latest batch. */
	uint64_t full_at, batch_time;

	/* With --threads, all but `fd` may stand for a copy of the kernel's ring. Only its reader
	 * then polls `fd`. */
	struct ring_copy *copy;
};

/* Brings a copy up to the kernel's head, unless it lacks the room. This alone may wait: for the
 * ring's reader, while that is doing the same. */
bool ring_fetch(struct ring_copy *copy);

/* The ring that it is a copy of. */
const struct ring *ring_original(const struct ring_copy *copy);

/* Positions count bytes from the ring's birth, and never wrap. */

/* Where the kernel's whole records end. The acquire pairs with its barrier before data_head. */
static inline uint64_t ring_head(const struct ring *ring)
{
	return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

/* Where the unread records begin. */
static inline uint64_t ring_tail(const struct ring *ring)
{
	return __atomic_load_n(&ring->control->data_tail, __ATOMIC_RELAXED);
}

/* Lets the kernel reuse all before `position`. The release pairs with its read of data_tail. */
static inline void ring_release(struct ring *ring, uint64_t position)
{
	__atomic_store_n(&ring->control->data_tail, position, __ATOMIC_RELEASE);
}

/* The head, read no sooner than the kernel can see the last release. */
static inline uint64_t ring_head_after_release(struct ring *ring)
{
	__atomic_store_n(&ring->control->data_tail, ring_tail(ring), __ATOMIC_SEQ_CST);
	return __atomic_load_n(&ring->control->data_head, __ATOMIC_SEQ_CST);
}

/* Room for the largest record. */
struct ring_scratch {
	uint64_t words[(RECORD_SIZE_MAX + 1) / 8];
};

/* The record at `position`, which is below ring_head(): in place, or put together in `scratch` if
 * it wraps. Returns NULL if its size is impossible. */
const struct perf_event_header *ring_record(const struct ring *ring, uint64_t position,
					    uint64_t head, struct ring_scratch *scratch);
