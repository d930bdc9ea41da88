/* Following the host during a capture: CPUs that come online, and targets that exit. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "common/notice.h"
#include "recorder/counters/counters_private.h"
#include "recorder/host/hotplug.h"

#define PIDFD_FOR_THREAD 0200 /* PIDFD_THREAD, which is O_EXCL; Linux 6.9 */

struct watch {
	int epoll_fd;
	struct hotplug *hotplug; /* NULL where no CPU needs anything when it comes online */
	int *pidfds;             /* one for each chosen task, until it exits */
	size_t pidfd_count;
	bool by_hang_up; /* there are no pidfds, so the events must tell */
	size_t sites_hung_up;
};

static int listen_to(struct watch *watch, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (watch->epoll_fd < 0)
		watch->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (watch->epoll_fd < 0 || epoll_ctl(watch->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
		return -errno;
	return 0;
}

static void close_pidfd(struct watch *watch, size_t index)
{
	epoll_ctl(watch->epoll_fd, EPOLL_CTL_DEL, watch->pidfds[index], NULL);
	close(watch->pidfds[index]);
	watch->pidfds[index] = watch->pidfds[--watch->pidfd_count];
}

/* Waiting on the events themselves would take wake-ups away from their rings. */
static int watch_tasks(struct watch *watch, const struct target *target)
{
	watch->by_hang_up = target->by_user;
	watch->pidfds = calloc(target->chosen.count + 1, sizeof(*watch->pidfds));
	if (!watch->pidfds)
		return -ENOMEM;
	for (size_t i = 0; i < target->chosen.count && !watch->by_hang_up; i++) {
		struct thread_id task = target->chosen.items[i];
		int fd = (int)syscall(SYS_pidfd_open, task.tid ?: task.pid,
				      task.tid ? PIDFD_FOR_THREAD : 0);

		watch->by_hang_up = fd < 0 && errno != ESRCH;
		if (fd >= 0) {
			watch->pidfds[watch->pidfd_count++] = fd;
			TRY(listen_to(watch, fd));
		}
	}
	return 0;
}

static int watch_cpus(struct watch *watch, const struct counters *counters)
{
	const struct target *target = counters->target;

	/* A task's events outlive a CPU's absence, and lack only the rings of offline CPUs. */
	if (target->per_thread ||
	    (target->kind != TARGET_CPUS &&
	     cpuset_count(&counters->present) == cpuset_count(&target->online)))
		return 0;
	watch->hotplug = hotplug_new(&target->online);
	if (!watch->hotplug)
		return -ENOMEM;
	return hotplug_fd(watch->hotplug) < 0 ? 0 : listen_to(watch, hotplug_fd(watch->hotplug));
}

int watch_start(struct counters *counters, struct error *err)
{
	struct watch *watch = calloc(1, sizeof(*watch));

	if (!watch)
		return error_no_memory(err);
	watch->epoll_fd = -1;
	counters->watch = watch;

	int rc = watch_cpus(watch, counters);

	if (rc == 0 && counters->target->kind == TARGET_TASKS)
		rc = watch_tasks(watch, counters->target);
	return rc < 0 ? error_set(err, -rc, "cannot watch the target") : 0;
}

void watch_free(struct watch *watch)
{
	if (!watch)
		return;
	while (watch->pidfd_count)
		close_pidfd(watch, 0);
	free(watch->pidfds);
	hotplug_free(watch->hotplug);
	fd_close(&watch->epoll_fd);
	free(watch);
}

int counters_fd(const struct counters *counters)
{
	return counters->watch->epoll_fd;
}

/* An event hangs up once its thread and all that inherited from it have exited. */
static bool has_hung_up(const struct counters *counters, const struct site *site)
{
	for (size_t i = 0; i < counters->source_count; i++) {
		struct pollfd event = { .fd = site->counters[i].fd };

		if (event.fd >= 0)
			return poll(&event, 1, 0) > 0;
	}
	return true;
}

static bool target_is_gone(const struct counters *counters)
{
	struct watch *watch = counters->watch;

	for (size_t i = watch->pidfd_count; i-- > 0;)
		if (poll(&(struct pollfd){ .fd = watch->pidfds[i], .events = POLLIN }, 1, 0) > 0)
			close_pidfd(watch, i);
	if (!watch->by_hang_up)
		return !watch->pidfd_count;
	while (watch->sites_hung_up < counters->site_count &&
	       has_hung_up(counters, counters->sites[watch->sites_hung_up]))
		watch->sites_hung_up++;
	return watch->sites_hung_up == counters->site_count;
}

/* The kernel detached the CPU's events for good when it went offline. Its ring still works. */
static int reopen_cpu(struct counters *counters, int cpu, struct error *err)
{
	struct site *site = NULL;

	for (size_t i = 0; i < counters->site_count && !site; i++)
		if (counters->sites[i]->cpu == cpu)
			site = counters->sites[i];
	if (!site && !(site = site_add(counters, -1, cpu)))
		return error_no_memory(err);
	site_retire(counters, site);
	TRY(site_open(counters, site, err));

	int rc = ids_add_site(counters, site, err);

	if (rc < 0)
		site_retire(counters, site);
	return rc;
}

static int connect_cpu(struct counters *counters, int cpu, struct error *err)
{
	const struct ring *ring = rings_find(&counters->rings, 0, cpu);

	if (!cpuset_has(&counters->present, cpu))
		return error_plain(err, ENODEV, "it was added after the tasks' events were opened");
	for (size_t i = 0; i < counters->site_count; i++)
		if (counters->sites[i]->cpu == cpu)
			TRY(site_connect(counters, counters->sites[i], ring, err));
	return 0;
}

static int resume_cpu(struct counters *counters, int cpu, struct error *err)
{
	bool has_ring = rings_find(&counters->rings, 0, cpu);

	if (!has_ring)
		TRY(rings_add_cpu(counters, cpu, err));
	if (counters->target->kind == TARGET_CPUS)
		return reopen_cpu(counters, cpu, err);
	return has_ring ? 0 : connect_cpu(counters, cpu, err);
}

/* A CPU that cannot be resumed is said, and is no reason to give up the others. */
static void resume_cpus(struct counters *counters)
{
	struct cpuset arrived;

	hotplug_arrivals(counters->watch->hotplug, &arrived);
	cpuset_for_each(cpu, &arrived) {
		struct error failure = { 0 };

		if (counters->stopped)
			return;
		if (resume_cpu(counters, cpu, &failure) < 0)
			notice("CPU %d came online, but is not recorded: %s", cpu, failure.message);
		else
			notice_verbose("CPU %d came online", cpu);
	}
}

int counters_refresh(struct counters *counters, UNUSED struct error *err)
{
	size_t rings_before = counters->rings.count;
	int changes = 0;

	if (counters->watch->hotplug)
		resume_cpus(counters);
	if (counters->rings.count > rings_before)
		changes |= COUNTERS_NEW_RINGS;
	if (counters->target->kind == TARGET_TASKS && target_is_gone(counters))
		changes |= COUNTERS_TARGET_GONE;
	return changes;
}
