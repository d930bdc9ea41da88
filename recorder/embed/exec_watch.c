#include "recorder/embed/exec_watch.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "common/format.h"
#include "common/worker.h"
#include "recorder/host/perf_event.h"
#include "recorder/host/privilege.h"

#define REST_MS 25 /* forks and exits come here too */

struct exec_watch {
	struct worker *worker;
	struct job job;
	size_t page, count;
	struct pollfd *fds; /* the first ends the job, and each of the rest has a ring */
	struct perf_event_mmap_page **rings;
};

/* Empties the rings. Returns whether they had an exec, or may have lost one. */
static bool take_records(const struct exec_watch *watch)
{
	bool found = false;

	for (size_t i = 0; i < watch->count; i++) {
		struct perf_event_mmap_page *ring = watch->rings[i];
		uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);

		for (uint64_t at = ring->data_tail; at < head && !found;) {
			const struct perf_event_header *record =
				(const void *)((char *)ring + watch->page + at % watch->page);

			found = record->type == PERF_RECORD_LOST || !record->size ||
				(record->type == PERF_RECORD_COMM &&
				 (record->misc & PERF_RECORD_MISC_COMM_EXEC));
			at += record->size;
		}
		__atomic_store_n(&ring->data_tail, head, __ATOMIC_RELEASE);
	}
	return found;
}

static void wait_for_exec(struct job *job)
{
	struct exec_watch *watch = CONTAINER_OF(job, struct exec_watch, job);

	while (!poll(watch->fds, 1, REST_MS) && !take_records(watch) &&
	       poll(watch->fds, watch->count + 1, -1) > 0 && !take_records(watch))
		;
}

static void finish_wait(struct job *job UNUSED)
{
}

static bool add_cpu(struct exec_watch *watch, int cpu)
{
	union attr attr = counter_dummy(NULL);

	attr.perf.disabled = 0;
	attr.perf.comm = attr.perf.watermark = attr.perf.wakeup_watermark = 1;

	AUTO_CLOSE int fd = counter_try(&attr, &(struct counter_place){ -1, cpu, -1 });
	void *ring =
		fd < 0 ? MAP_FAILED
		       : mmap(NULL, 2 * watch->page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (ring == MAP_FAILED)
		return false;
	watch->rings[watch->count++] = ring;
	watch->fds[watch->count] = (struct pollfd){ fd_take(&fd), POLLIN };
	return true;
}

struct exec_watch *exec_watch_new(const struct cpuset *cpus)
{
	struct exec_watch *watch = calloc(1, sizeof(*watch));
	size_t room = (size_t)cpuset_count(cpus) + 1;
	struct error ignored;

	if (!watch)
		return NULL;
	watch->job = (struct job){ wait_for_exec, finish_wait };
	watch->page = (size_t)sysconf(_SC_PAGESIZE);
	watch->fds = calloc(room, sizeof(*watch->fds));
	watch->rings = calloc(room, sizeof(struct perf_event_mmap_page *));
	if (watch->fds)
		watch->fds[0] = (struct pollfd){ eventfd(0, EFD_CLOEXEC), POLLIN };

	bool whole = watch->fds && watch->rings && watch->fds[0].fd >= 0 &&
		     worker_new("lrec-execs", &watch->worker, &ignored) == 0 &&
		     worker_start(watch->worker);

	privilege_raise(PRIVILEGE_LOCKED_MEMORY);
	cpuset_for_each(cpu, cpus)
		whole = whole && add_cpu(watch, cpu);
	privilege_lower(PRIVILEGE_LOCKED_MEMORY);
	if (!whole)
		exec_watch_free(TAKE(watch));
	return watch;
}

void exec_watch_free(struct exec_watch *watch)
{
	if (!watch)
		return;
	if (watch->worker)
		eventfd_write(watch->fds[0].fd, 1);
	worker_free(watch->worker);
	for (size_t i = 0; watch->fds && i <= watch->count; i++)
		fd_close(&watch->fds[i].fd);
	for (size_t i = 0; i < watch->count; i++)
		munmap(watch->rings[i], 2 * watch->page);
	free(watch->fds);
	free(watch->rings);
	free(watch);
}

int exec_watch_fd(const struct exec_watch *watch)
{
	return worker_fd(watch->worker);
}

void exec_watch_tend(struct exec_watch *watch, bool armed)
{
	worker_collect(watch->worker);
	if (!armed || worker_pending(watch->worker))
		return;
	take_records(watch); /* the round has seen those */
	worker_submit(watch->worker, &watch->job);
}
