/* Fallbacks are found before the real opens, so that every CPU and thread gets the same attr and
 * nothing that is already recording has to be undone. */
#include "common/notice.h"
#include "recorder/counters/counters_private.h"

/* The first CPU that the event will be opened on, or -1. */
static int first_cpu(const struct counters *counters, size_t index)
{
	cpuset_for_each(cpu, &counters->target->online)
		if (source_runs_on(counters, index, cpu))
			return cpu;
	return -1;
}

static int open_cgroup(struct source *source, struct error *err)
{
	if (!source->event->cgroup || source->cgroup_fd >= 0)
		return 0;
	source->cgroup_fd = target_open_cgroup(source->event->cgroup, err);
	return MIN(source->cgroup_fd, 0);
}

/* A task's events are tried on lrec itself, which can neither exit nor be another user's. */
static int probe(struct counters *counters, size_t index, unsigned *taken, int *probes,
		 struct error *err)
{
	struct source *source = &counters->sources[index];
	struct event *event = source->event;
	struct counter_place place = {
		.pid = counters->target->kind == TARGET_CPUS ? -1 : 0,
		.cpu = counters->target->per_thread ? -1 : first_cpu(counters, event->leader),
		.group_fd = event->leader == index ? -1 : probes[event->leader],
		.cgroup = event->cgroup,
	};
	bool disabled = event->attr.perf.disabled;

	TRY(open_cgroup(source, err));
	if (place.cgroup)
		place.pid = source->cgroup_fd;
	event->attr.perf.disabled = event->leader == index;
	probes[index] = counter_open(event, &place, FALLBACK_ALL, &taken[index], err);
	event->attr.perf.disabled = disabled;
	return MIN(probes[index], 0);
}

static void split_group(struct counters *counters, size_t leader, unsigned *taken, int *probes)
{
	const struct perf_event_attr first = counters->sources[leader].event->attr.perf;

	for (size_t i = leader; i < counters->source_count; i++) {
		struct event *event = counters->sources[i].event;
		struct perf_event_attr *attr = &event->attr.perf;

		if (event->leader != leader)
			continue;
		fd_close(&probes[i]);
		taken[i] |= FALLBACK_UNGROUPED;
		event->leader = i;
		counters->sources[i].enabled = counters->sources[leader].enabled;
		attr->read_format &= ~(uint64_t)PERF_FORMAT_GROUP;
		attr->disabled = first.disabled;
		attr->enable_on_exec = first.enable_on_exec;
		/* With :S only the leader sampled. */
		if (!attr->sample_period) {
			attr->sample_period = first.sample_period;
			attr->freq = first.freq;
		}
	}
}

static int probe_all(struct counters *counters, unsigned *taken, int *probes, struct error *err)
{
	for (size_t i = 0; i < counters->source_count;) {
		const struct event *event = counters->sources[i].event;
		size_t leader = event->leader;
		int rc = 0;

		if (probes[i] < 0 && first_cpu(counters, i) >= 0)
			rc = probe(counters, i, taken, probes, err);
		if ((rc == -EINVAL || rc == -EBADF) && leader != i && event->weak_group) {
			*err = (struct error){ 0 };
			split_group(counters, leader, taken, probes);
			i = leader;
			continue;
		}
		TRY(rc);
		i++;
	}
	return 0;
}

/* On hybrid CPUs, -C can leave out all the cores of one kind. */
static int check_placed(const struct counters *counters, const int *probes, struct error *err)
{
	const struct plan *plan = counters->plan;
	size_t placed = 0;

	for (size_t i = 0; i < plan->count; i++)
		placed += probes[i] >= 0 && !plan->events[i].tracking;
	if (!placed)
		return error_usage(err, "%s does not count on any of the chosen CPUs",
				   plan->events[0].name);
	for (size_t i = 0; i < plan->count; i++)
		if (probes[i] < 0)
			notice("%s does not count on any of the chosen CPUs", plan->events[i].name);
	return 0;
}

int settle_events(struct counters *counters, unsigned *taken, int *probes, struct error *err)
{
	TRY(probe_all(counters, taken, probes, err));
	TRY(check_placed(counters, probes, err));

	/* The last close of a tracepoint waits for an RCU grace period, so the probes stay open.
	 * But a breakpoint holds a debug register even while it is disabled. */
	for (size_t i = 0; i < counters->source_count; i++)
		if (counters->sources[i].event->attr.perf.type == PERF_TYPE_BREAKPOINT)
			fd_close(&probes[i]);
	return 0;
}
