#include "recorder/stacks/unwind_ahead.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "common/shortage.h"

#define SHARE_SIZE 16  /* entries that a worker takes at a time */
#define SHARES_MAX 64  /* in a batch */
#define BATCH_LEAST 48 /* fewer are done before a worker is awake */
#define SPIN_NS 50000  /* about what a share takes, and what sleeping would */
#define PREFETCH_AHEAD 4
#define WINDOW_NS (50 * NS_PER_MS)

struct share {
	_Alignas(64) struct buf out;
	struct early_walk walks[SHARE_SIZE];
};

struct helper {
	struct job job;
	struct unwind_ahead *ahead;
	bool submitted;
};

/* Whoever counts `untaken` down from above 0 has that share. So a worker that wakes late finds
 * nothing, or work of a later batch, and is never waited for. */
struct unwind_batch {
	struct share shares[SHARES_MAX];
	atomic_long untaken, unfinished;
	long count;
	sem_t finished;
	struct worker *pool;
	struct helper helpers[WORKER_THREADS_MAX];
};

static void walk_share(const struct unwind_ahead *ahead, size_t number)
{
	struct share *share = &ahead->batch->shares[number];
	size_t first = ahead->first + number * SHARE_SIZE;
	size_t count = MIN((size_t)SHARE_SIZE, ahead->end - first);
	const struct perf_event_header *records[SHARE_SIZE];

	for (size_t i = 0; i < count; i++) {
		records[i] = unwind_queue_record(ahead->queue, first + i);
		unwind_sample_prefetch(records[i]);
	}
	buf_clear(&share->out);
	for (size_t i = 0; i < count; i++)
		share->walks[i] = unwind_sample_early(ahead->samples, records[i], &share->out);
}

static void walk_shares(const struct unwind_ahead *ahead)
{
	struct unwind_batch *batch = ahead->batch;

	for (long left; (left = atomic_fetch_sub(&batch->untaken, 1)) > 0;) {
		walk_share(ahead, (size_t)(batch->count - left));
		if (atomic_fetch_sub(&batch->unfinished, 1) == 1)
			sem_post(&batch->finished);
	}
}

static void run_helper(struct job *job)
{
	walk_shares(CONTAINER_OF(job, struct helper, job)->ahead);
}

static void finish_helper(struct job *job)
{
	CONTAINER_OF(job, struct helper, job)->submitted = false;
}

static int make_batch(struct unwind_ahead *ahead)
{
	AUTO_FREE struct unwind_batch *batch =
		aligned_alloc(_Alignof(struct unwind_batch), sizeof(*batch));
	struct error ignored;

	if (!batch)
		return -ENOMEM;
	memset(batch, 0, sizeof(*batch));
	TRY(worker_new_pool("lrec-unwind", WORKER_THREADS_MAX, &batch->pool, &ignored));
	sem_init(&batch->finished, 0, 0);
	for (size_t i = 0; i < WORKER_THREADS_MAX; i++)
		batch->helpers[i] = (struct helper){ { run_helper, finish_helper }, ahead };
	ahead->batch = TAKE(batch);
	return 0;
}

bool unwind_ahead_start(struct unwind_ahead *ahead, size_t first, size_t end)
{
	unwind_ahead_forget(ahead);
	if (end - first < BATCH_LEAST)
		return false;
	if (!ahead->batch)
		shortage_note(make_batch(ahead));

	struct unwind_batch *batch = ahead->batch;

	if (!batch)
		return false;
	ahead->first = first;
	ahead->end = MIN(end, first + (size_t)SHARES_MAX * SHARE_SIZE);
	batch->count = (long)((ahead->end - first + SHARE_SIZE - 1) / SHARE_SIZE);
	batch->unfinished = batch->count;
	batch->untaken = batch->count;
	worker_collect(batch->pool);
	for (struct helper *helper = batch->helpers; helper < batch->helpers + ahead->workers - 1;
	     helper++) {
		if (!helper->submitted)
			worker_submit(batch->pool, &helper->job);
		helper->submitted = true;
	}
	return true;
}

static struct early_walk *walk_at(const struct unwind_ahead *ahead, size_t index)
{
	index -= ahead->first;
	return &ahead->batch->shares[index / SHARE_SIZE].walks[index % SHARE_SIZE];
}

void unwind_ahead_join(struct unwind_ahead *ahead)
{
	struct unwind_batch *batch = ahead->batch;

	walk_shares(ahead);
	for (uint64_t until = clock_ns(CLOCK_MONOTONIC) + SPIN_NS;
	     batch->unfinished && clock_ns(CLOCK_MONOTONIC) < until;)
		continue;
	while (sem_wait(&batch->finished) < 0)
		continue;
	/* A space that is shared is never changed, so the same address means the same mappings. */
	for (size_t i = ahead->first; i < ahead->end; i++)
		space_share(walk_at(ahead, i)->space);
}

const struct early_walk *unwind_ahead_walk(const struct unwind_ahead *ahead, size_t index)
{
	if (index + PREFETCH_AHEAD < ahead->end) {
		const struct early_walk *later = walk_at(ahead, index + PREFETCH_AHEAD);

		for (size_t at = 0; later->space && at < 256; at += 64)
			__builtin_prefetch(later->out->data + later->at + at);
	}
	return index < ahead->end && walk_at(ahead, index)->space ? walk_at(ahead, index) : NULL;
}

void unwind_ahead_forget(struct unwind_ahead *ahead)
{
	for (size_t i = ahead->first; i < ahead->end; i++)
		space_release(&ahead->samples->tasks->table.pool, &walk_at(ahead, i)->space);
	ahead->first = ahead->end = 0;
}

size_t unwind_workers_allowed(void)
{
	cpu_set_t cpus;

	/* It fails only on a machine with more CPUs than the set has room for. */
	return sched_getaffinity(0, sizeof(cpus), &cpus) < 0
		       ? UNWIND_WORKERS_MAX
		       : MIN((size_t)CPU_COUNT(&cpus), (size_t)UNWIND_WORKERS_MAX);
}

/* The owner needs the other half of its time for draining. Below a fifth, it is still within that
 * with one worker fewer. */
void unwind_ahead_pace(struct unwind_ahead *ahead, uint64_t start_ns, bool behind)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	ahead->window_start = ahead->window_start ?: start_ns;
	ahead->busy_ns += now - start_ns;

	uint64_t window = now - ahead->window_start;

	if (window < WINDOW_NS && !behind)
		return;
	if (behind || ahead->busy_ns > window / 2)
		ahead->workers += ahead->workers < unwind_workers_allowed();
	else if (ahead->busy_ns < window / 5)
		ahead->workers -= ahead->workers > 1;
	ahead->window_start = now;
	ahead->busy_ns = 0;
}

void unwind_ahead_done(struct unwind_ahead *ahead)
{
	struct unwind_batch *batch = ahead->batch;

	if (!batch)
		return;
	worker_free(batch->pool);
	sem_destroy(&batch->finished);
	for (size_t i = 0; i < SHARES_MAX; i++)
		buf_done(&batch->shares[i].out);
	free(TAKE(ahead->batch));
}
