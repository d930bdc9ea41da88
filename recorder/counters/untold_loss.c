#include "recorder/counters/untold_loss.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "common/cpuset.h"
#include "common/record.h"
#include "recorder/host/perf_event.h"

/* The most that one write asks for: a record, and the LOST record before it. */
#define WRITE_MAX (RECORD_SIZE_MAX + KIB)

struct affinity {
	cpu_set_t sets[CPUSET_MAX / CPU_SETSIZE];
};

/* A write that was under way may not have seen the loss, so only one that begins later counts. */
void untold_loss_watch(struct ring *rings, size_t count)
{
	for (struct ring *ring = rings; ring < rings + count; ring++) {
		const struct ring *kernel = ring->copy ? ring_original(ring->copy) : ring;
		uint64_t tail = ring_tail(kernel), head = ring_head(kernel);

		if (head - ring->watched_tail + WRITE_MAX >= kernel->size)
			ring->loss_told_by = head + WRITE_MAX;
		ring->watched_tail = tail;
	}
}

/* Has this thread write a COMM record into the ring. */
static bool cause_record(const struct ring *ring, const struct perf_event_attr *like)
{
	union attr attr = counter_dummy(like);
	struct affinity there = { 0 };
	char name[16];

	attr.perf.comm = 1;
	CPU_SET_S((size_t)ring->cpu, sizeof(there), there.sets);

	AUTO_CLOSE int fd = counter_try(&attr, &(struct counter_place){ 0, ring->cpu, -1 });

	return fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0 &&
	       sched_setaffinity(0, sizeof(there), there.sets) == 0 &&
	       prctl(PR_GET_NAME, name) == 0 && prctl(PR_SET_NAME, name) == 0;
}

static bool collect(struct ring *ring, const struct perf_event_attr *like, uint64_t *sum)
{
	uint64_t tail = ring_tail(ring);
	struct ring_scratch scratch;

	if (ring_head(ring) != tail || !cause_record(ring, like))
		return false;
	if (ring->copy)
		ring_fetch(ring->copy);
	if (ring_head(ring) == tail)
		return false;

	const struct perf_event_header *first = ring_record(ring, tail, ring_head(ring), &scratch);

	if (first && first->type == PERF_RECORD_LOST)
		*sum += ((const struct lost_record *)first)->count;
	ring_release(ring, ring_head(ring));
	return first;
}

bool untold_loss_collect(struct ring *rings, size_t count, const struct perf_event_attr *like,
			 uint64_t *sum)
{
	struct affinity allowed;
	bool known = true, moved = false;

	if (sched_getaffinity(0, sizeof(allowed), allowed.sets) < 0)
		return false;
	for (struct ring *ring = rings; ring < rings + count; ring++) {
		if (ring_head(ring) >= ring->loss_told_by)
			continue;
		moved = true;
		/* A CPU that lrec is kept off may be one that would never let it run. */
		known &= ring->cpu >= 0 &&
			 CPU_ISSET_S((size_t)ring->cpu, sizeof(allowed), allowed.sets) &&
			 collect(ring, like, sum);
	}
	if (moved)
		sched_setaffinity(0, sizeof(allowed), allowed.sets);
	return known;
}
