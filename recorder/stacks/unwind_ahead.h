/* recorder/stacks/unwind_ahead.h: workers that walk the next samples of the queue ahead of their
 * turn, when one thread cannot keep up.
 * They only read the task table and the CFI, which the owner leaves alone meanwhile. The owner then
 * takes each sample in order as ever, and uses an early walk only if its process's mappings are
 * still the same. So the chains are those that one thread would give. */
#pragma once
#include "recorder/stacks/unwind_queue.h"
#include "recorder/stacks/unwind_sample.h"

#define UNWIND_WORKERS_MAX (1 + WORKER_THREADS_MAX) /* with the owner's thread */

struct unwind_batch;

/* Set the first group, and zero the rest. */
struct unwind_ahead {
	const struct sample_unwinder *samples;
	const struct unwind_queue *queue;
	size_t workers; /* at least 1, which is the owner */

	size_t first, end; /* the entries of the latest batch */
	uint64_t window_start, busy_ns;
	struct unwind_batch *batch; /* from when it is first needed */
};

void unwind_ahead_done(struct unwind_ahead *ahead);

/* One for each CPU that lrec may use, up to the most. */
size_t unwind_workers_allowed(void);

/* Has `workers` follow the load. The owner has been unwinding since `start_ns`, on CLOCK_MONOTONIC,
 * and is `behind` if it had to give up. */
void unwind_ahead_pace(struct unwind_ahead *ahead, uint64_t start_ns, bool behind);

/* Sets the workers going on the entries from `first`, and at most up to `end`. If it gives true,
 * change neither the table, the CFI nor the queue before unwind_ahead_join(). */
bool unwind_ahead_start(struct unwind_ahead *ahead, size_t first, size_t end);

/* Walks what no worker has begun, and waits for the few samples that they are at. */
void unwind_ahead_join(struct unwind_ahead *ahead);

/* The early walk of an entry from `first` on, or NULL. */
const struct early_walk *unwind_ahead_walk(const struct unwind_ahead *ahead, size_t index);

/* Forgets the batch. Call it before the queue's entries move. */
void unwind_ahead_forget(struct unwind_ahead *ahead);
