/* common/worker.h: a thread that runs blocking jobs in order, for a thread that must not block.
 * It starts with the first job, with every signal blocked. One thread owns a worker and makes all
 * these calls. The owner bounds the queue, by worker_pending() or by the bytes it has lent. */
#pragma once
#include "common/error.h"

struct worker;

/* Embed this in the job's own struct, which belongs to the worker until `done`. */
struct job {
	void (*run)(struct job *job);  /* on the worker */
	void (*done)(struct job *job); /* on the owner, in worker_collect() */
	struct job *next;
};

/* `name` shows in ps; it is not copied. */
int worker_new(const char *name, struct worker **ret, struct error *err);

/* One with up to `threads`, each of which starts when a job finds the others busy. So a job that is
 * stuck holds up no other, and they end in any order. */
#define WORKER_THREADS_MAX 4
int worker_new_pool(const char *name, size_t threads, struct worker **ret, struct error *err);

/* Starts a thread now, for jobs that must never run on the caller. Returns whether there is one. */
bool worker_start(struct worker *worker);

/* Waits for the queued jobs and collects them first. Takes NULL. */
void worker_free(struct worker *worker);

/* If no thread can be started, the job runs at once on the caller, and is collected as usual. */
void worker_submit(struct worker *worker, struct job *job);

/* Readable while there are jobs to collect. Watching it is optional. */
int worker_fd(const struct worker *worker);

/* Calls `done` for each job that has run. Makes no system call if there is none. */
void worker_collect(struct worker *worker);

/* Jobs submitted and not yet collected. */
size_t worker_pending(const struct worker *worker);

/* Collects until nothing is pending. Returns false if `timeout_ms` (-1: none) passes first. */
bool worker_wait(struct worker *worker, int timeout_ms);
