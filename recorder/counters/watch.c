#include "recorder/counters/watch.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "recorder/host/hotplug.h"

#define PIDFD_FOR_THREAD 0200 /* PIDFD_THREAD, which is O_EXCL; Linux 6.9 */

struct watch {
	const struct sites *sites;
	int epoll_fd, timer_fd;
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

static int watch_cpus(struct watch *watch, const struct target *target)
{
	/* A task's events outlive a CPU's absence, and lack only the rings of offline CPUs. */
	if (target->per_thread ||
	    (target->kind != TARGET_CPUS &&
	     cpuset_count(&watch->sites->present) == cpuset_count(&target->online)))
		return 0;
	watch->hotplug = hotplug_new(&target->online);
	if (!watch->hotplug)
		return -ENOMEM;
	return hotplug_fd(watch->hotplug) < 0 ? 0 : listen_to(watch, hotplug_fd(watch->hotplug));
}

int watch_new(const struct sites *sites, struct watch **ret, struct error *err)
{
	const struct target *target = sites->sources->target;
	struct watch *watch = *ret = calloc(1, sizeof(*watch));

	if (!watch)
		return error_no_memory(err);
	watch->epoll_fd = watch->timer_fd = -1;
	watch->sites = sites;

	int rc = watch_cpus(watch, target);

	if (rc == 0 && target->kind == TARGET_TASKS)
		rc = watch_tasks(watch, target);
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
	fd_close(&watch->timer_fd);
	fd_close(&watch->epoll_fd);
	free(watch);
}

int watch_fd(const struct watch *watch)
{
	return watch->epoll_fd;
}

int watch_set_timer(struct watch *watch, uint64_t ns, struct error *err)
{
	struct itimerspec when = { .it_value = { (time_t)(ns / NS_PER_SEC),
						 (long)(ns % NS_PER_SEC) } };

	if (watch->timer_fd < 0 && ns) {
		watch->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);

		int rc = watch->timer_fd < 0 ? -errno : listen_to(watch, watch->timer_fd);

		if (rc < 0)
			return error_set(err, -rc, "cannot watch the target");
	}
	if (watch->timer_fd >= 0)
		timerfd_settime(watch->timer_fd, 0, &when, NULL);
	return 0;
}

/* An event hangs up once its thread and all that inherited from it have exited. */
static bool has_hung_up(const struct sites *sites, const struct site *site)
{
	for (size_t i = 0; i < sites->sources->count; i++) {
		struct pollfd event = { .fd = site->counters[i].fd };

		if (event.fd >= 0)
			return poll(&event, 1, 0) > 0;
	}
	return true;
}

bool watch_target_is_gone(struct watch *watch)
{
	const struct sites *sites = watch->sites;

	if (sites->sources->target->kind != TARGET_TASKS)
		return false;
	for (size_t i = watch->pidfd_count; i-- > 0;)
		if (poll(&(struct pollfd){ .fd = watch->pidfds[i], .events = POLLIN }, 1, 0) > 0)
			close_pidfd(watch, i);
	if (!watch->by_hang_up)
		return !watch->pidfd_count;
	while (watch->sites_hung_up < sites->count &&
	       has_hung_up(sites, sites->items[watch->sites_hung_up]))
		watch->sites_hung_up++;
	return watch->sites_hung_up == sites->count;
}

void watch_arrivals(struct watch *watch, struct cpuset *ret)
{
	if (watch->hotplug)
		hotplug_arrivals(watch->hotplug, ret);
	else
		*ret = (struct cpuset){ 0 };
}
