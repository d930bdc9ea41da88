#include <sys/ioctl.h>

#include "recorder/counters/counters_private.h"

#define GROUP_TRIES 16

static bool pmu_covers(const struct event *event, int cpu)
{
	return cpu < 0 || cpuset_next(&event->cpus, -1) < 0 || cpuset_has(&event->cpus, cpu);
}

bool source_runs_on(const struct counters *counters, size_t index, int cpu)
{
	const struct target *target = counters->target;
	const struct event *event = counters->sources[index].event;

	if (!event->tracking && !target->every_cpu && !cpuset_has(&target->cpus, cpu))
		return false;
	return pmu_covers(event, cpu) && pmu_covers(counters->sources[event->leader].event, cpu);
}

struct site *site_add(struct counters *counters, pid_t tid, int cpu)
{
	if (ARRAY_RESERVE(counters->sites, counters->site_capacity, counters->site_count + 1) < 0)
		return NULL;

	struct site *site =
		calloc(1, sizeof(*site) + counters->source_count * sizeof(site->counters[0]));

	if (!site)
		return NULL;
	site->tid = tid;
	site->cpu = cpu;
	for (size_t i = 0; i < counters->source_count; i++)
		site->counters[i].fd = -1;
	counters->sites[counters->site_count++] = site;
	return site;
}

/* Running tasks get their events already enabled, since a later enable could race with a fork. */
static union attr site_attr(const struct counters *counters, size_t index)
{
	const struct source *source = &counters->sources[index];
	bool at_exec = counters->target->kind == TARGET_COMMAND && source->event->leader == index;
	union attr attr = source->event->attr;

	attr.perf.disabled = at_exec || !source->enabled;
	attr.perf.enable_on_exec = at_exec && source->enabled;
	return attr;
}

static struct counter_place site_place(const struct counters *counters, const struct site *site,
				       size_t index)
{
	const struct source *source = &counters->sources[index];
	size_t leader = source->event->leader;

	return (struct counter_place){
		.pid = source->cgroup_fd >= 0 ? source->cgroup_fd : site->tid,
		.cpu = site->cpu,
		.group_fd = leader == index ? -1 : site->counters[leader].fd,
		.cgroup = source->cgroup_fd >= 0,
	};
}

static void site_close(const struct counters *counters, struct site *site)
{
	/* Members go first, or each would briefly count on its own. */
	for (size_t i = counters->source_count; i-- > 0;)
		fd_close(&site->counters[i].fd);
}

/* Returns 0, or -errno with the event at fault in *ret_index. */
static int open_events(const struct counters *counters, struct site *site, size_t *ret_index)
{
	for (size_t i = 0; i < counters->source_count; i++) {
		if (!source_runs_on(counters, i, site->cpu))
			continue;

		union attr attr = site_attr(counters, i);
		struct counter_place place = site_place(counters, site, i);
		struct counter *counter = &site->counters[i];

		*ret_index = i;
		counter->fd = counter_try(&attr, &place);
		TRY(counter->fd);
		if (ioctl(counter->fd, PERF_EVENT_IOC_ID, &counter->id) < 0)
			return -errno;
	}
	return 0;
}

static int set_filter(const struct event *event, int fd, struct error *err)
{
	if (fd < 0 || !event->filter || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event->filter) == 0)
		return 0;
	if (errno != EINVAL)
		return error_set(err, errno, "cannot filter %s by '%s'", event->name,
				 event->filter);

	int rc = error_usage(err, "the kernel rejects the filter '%s' for %s", event->filter,
			     event->name);

	error_hint(err, "a filter compares the fields in the tracepoint's format file, such as "
			"'prev_pid == 1 && prev_comm ~ \"a*\"'");
	return rc;
}

/* Related threads swap their contexts, and a member then finds its leader in the other: EINVAL.
 * If the thread has exited since, the leader is dead: ENODEV, where a new try gives ESRCH. */
static bool lost_its_leader(const struct counters *counters, const struct site *site, size_t index,
			    int rc)
{
	return (rc == -EINVAL || rc == -ENODEV) && site->tid > 0 &&
	       counters->sources[index].event->leader != index;
}

int site_open(struct counters *counters, struct site *site, struct error *err)
{
	size_t index = 0;
	int rc = open_events(counters, site, &index);

	for (int tries = 1; tries < GROUP_TRIES && lost_its_leader(counters, site, index, rc);
	     tries++) {
		site_close(counters, site);
		rc = open_events(counters, site, &index);
	}
	if (rc < 0) {
		struct counter_place place = site_place(counters, site, index);

		counter_refusal(counters->sources[index].event, &place, -rc, err);
	}
	/* Filters come before the ring, so that nothing unfiltered is written. */
	for (size_t i = 0; rc == 0 && i < counters->source_count; i++)
		rc = set_filter(counters->sources[i].event, site->counters[i].fd, err);

	const struct ring *ring = rings_find(&counters->rings, site->tid, site->cpu);

	if (rc == 0 && ring)
		rc = site_connect(counters, site, ring, err);
	if (rc < 0)
		site_close(counters, site);
	return rc;
}

int site_connect(const struct counters *counters, const struct site *site, const struct ring *ring,
		 struct error *err)
{
	for (size_t i = 0; i < counters->source_count; i++) {
		int fd = site->counters[i].fd;

		if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0)
			return error_set(err, errno, "cannot make %s share a ring",
					 counters->sources[i].event->name);
	}
	return 0;
}

static void value_add(struct counter_value *sum, const struct counter_value *value)
{
	sum->count += value->count;
	sum->time_enabled += value->time_enabled;
	sum->time_running += value->time_running;
	sum->lost += value->lost;
}

int site_read(const struct counters *counters, const struct site *site, size_t index,
	      struct counter_value *sum)
{
	const struct event *event = counters->sources[index].event;
	const struct counter *counter = &site->counters[index];
	struct counter_value value;
	size_t member = 0;

	value_add(sum, &counter->retired);
	if (counter->fd < 0)
		return 0;
	for (size_t i = event->leader; i < index; i++)
		member += counters->sources[i].event->leader == event->leader &&
			  site->counters[i].fd >= 0;
	TRY(counter_read(counter->fd, event->attr.perf.read_format, member, &value));
	value_add(sum, &value);
	return 0;
}

void site_retire(const struct counters *counters, struct site *site)
{
	for (size_t i = 0; i < counters->source_count; i++) {
		struct counter_value total = { 0 };

		site_read(counters, site, i, &total);
		site->counters[i].retired = total;
	}
	site_close(counters, site);
}

static int open_thread_site(struct counters *counters, pid_t tid, int cpu, bool late,
			    struct error *err)
{
	struct site *site = site_add(counters, tid, cpu);

	if (!site)
		return error_no_memory(err);
	site->late = late;

	int rc = site_open(counters, site, err);

	counters->has_late_sites |= late && rc == 0;
	/* Some PMUs know nothing of a CPU until it has been online. */
	if (rc < 0 && cpu >= 0 && !cpuset_has(&counters->target->online, cpu)) {
		*err = (struct error){ 0 };
		return 0;
	}
	return rc;
}

int sites_open_thread(struct counters *counters, pid_t tid, bool late, struct error *err)
{
	/* Offline CPUs are included, since an event added later would miss the children. */
	if (counters->target->per_thread)
		return open_thread_site(counters, tid, -1, late, err);
	cpuset_for_each(cpu, &counters->present)
		TRY(open_thread_site(counters, tid, cpu, late, err));
	return 0;
}

void sites_free(struct counters *counters)
{
	while (counters->site_count) {
		struct site *site = counters->sites[--counters->site_count];

		site_close(counters, site);
		free(site);
	}
	free(TAKE(counters->sites));
}
