#include "common/worker.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

struct job_list {
	struct job *first, *last;
};

struct worker {
	const char *name;
	int event_fd;
	pthread_t threads[WORKER_THREADS_MAX];
	size_t started, most;
	size_t pending;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake;
	struct job_list queued, finished;
	size_t unfinished; /* queued or running */
	bool quit;
};

static void push(struct job_list *list, struct job *job)
{
	job->next = NULL;
	*(list->first ? &list->last->next : &list->first) = job;
	list->last = job;
}

/* Called without the lock. The descriptor counts one for each time that `finished` is begun, and
 * each collection takes one. Woken under the lock, a collector would only wait for it. */
static void run(struct worker *worker, struct job *job)
{
	job->run(job);
	pthread_mutex_lock(&worker->lock);

	bool begins = !worker->finished.first;

	push(&worker->finished, job);
	worker->unfinished--;
	pthread_mutex_unlock(&worker->lock);
	if (begins)
		eventfd_write(worker->event_fd, 1);
}

static void *serve(void *context)
{
	struct worker *worker = context;

	pthread_setname_np(pthread_self(), worker->name);
	for (;;) {
		pthread_mutex_lock(&worker->lock);
		while (!worker->queued.first && !worker->quit)
			pthread_cond_wait(&worker->wake, &worker->lock);

		struct job *job = worker->queued.first;

		if (job)
			worker->queued.first = job->next;
		pthread_mutex_unlock(&worker->lock);
		if (!job)
			return NULL;
		run(worker, job);
	}
}

int worker_new_pool(const char *name, size_t threads, struct worker **ret, struct error *err)
{
	AUTO_FREE struct worker *worker = calloc(1, sizeof(*worker));

	if (!worker)
		return error_no_memory(err);
	worker->name = name;
	worker->most = MIN(threads, WORKER_THREADS_MAX);
	worker->event_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	if (worker->event_fd < 0)
		return error_set(err, errno, "cannot make an eventfd for %s", name);
	pthread_mutex_init(&worker->lock, NULL);
	pthread_cond_init(&worker->wake, NULL);
	*ret = TAKE(worker);
	return 0;
}

int worker_new(const char *name, struct worker **ret, struct error *err)
{
	return worker_new_pool(name, 1, ret, err);
}

void worker_free(struct worker *worker)
{
	if (!worker)
		return;
	worker_wait(worker, -1);
	if (worker->started) {
		pthread_mutex_lock(&worker->lock);
		worker->quit = true;
		pthread_mutex_unlock(&worker->lock);
		pthread_cond_broadcast(&worker->wake);
	}
	for (size_t i = 0; i < worker->started; i++)
		pthread_join(worker->threads[i], NULL);
	pthread_cond_destroy(&worker->wake);
	pthread_mutex_destroy(&worker->lock);
	close(worker->event_fd);
	free(worker);
}

bool worker_start(struct worker *worker)
{
	sigset_t all, before;

	if (worker->started == worker->most)
		return true;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	worker->started +=
		pthread_create(&worker->threads[worker->started], NULL, serve, worker) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return worker->started;
}

void worker_submit(struct worker *worker, struct job *job)
{
	worker->pending++;
	pthread_mutex_lock(&worker->lock);

	bool all_busy = worker->unfinished++ >= worker->started;

	pthread_mutex_unlock(&worker->lock);
	if (all_busy && !worker_start(worker)) {
		run(worker, job);
		return;
	}
	pthread_mutex_lock(&worker->lock);
	push(&worker->queued, job);
	pthread_mutex_unlock(&worker->lock);
	pthread_cond_signal(&worker->wake);
}

int worker_fd(const struct worker *worker)
{
	return worker->event_fd;
}

void worker_collect(struct worker *worker)
{
	eventfd_t ignored;

	pthread_mutex_lock(&worker->lock);

	struct job *job = TAKE(worker->finished.first);

	pthread_mutex_unlock(&worker->lock);
	if (job)
		TEMP_FAILURE_RETRY(eventfd_read(worker->event_fd, &ignored));
	while (job) {
		struct job *next = job->next;

		worker->pending--;
		job->done(job);
		job = next;
	}
}

size_t worker_pending(const struct worker *worker)
{
	return worker->pending;
}

bool worker_wait(struct worker *worker, int timeout_ms)
{
	uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);

	for (worker_collect(worker); worker->pending; worker_collect(worker)) {
		int spent_ms = (int)((clock_ns(CLOCK_MONOTONIC) - start_ns) / NS_PER_MS);

		if (timeout_ms >= 0 && spent_ms >= timeout_ms)
			return false;
		poll(&(struct pollfd){ worker->event_fd, POLLIN, 0 }, 1,
		     timeout_ms < 0 ? -1 : timeout_ms - spent_ms);
	}
	return true;
}
