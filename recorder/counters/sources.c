#include "recorder/counters/sources.h"

#include "common/notice.h"
#include "recorder/events/call_graph.h"

/* Of a ring's shallow samples, this many wake lrec. So about as many can be cut short on each CPU
 * before it notices. With a quarter as many, cold caches make unwinding half as dear again. */
#define SHALLOW_WAKEUP 256

static void add_source(struct sources *sources, struct event *event, bool enabled)
{
	sources->items[sources->count++] = (struct source){ event, -1, -1, enabled };
}

/* An attach needs FORK records, and ids to tell a repeated record from the original. */
static void prepare_attach(struct sources *sources)
{
	static char name[] = "dummy:u";
	struct plan *plan = sources->plan;
	const struct perf_event_attr *first = &plan->events[0].attr.perf;
	const struct event *last = &plan->events[plan->count - 1];
	struct perf_event_attr *attr = &sources->fork_event.attr.perf;

	if (!(first->sample_type & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
		for (size_t i = 0; i < plan->count; i++)
			plan->events[i].attr.perf.sample_type |= PERF_SAMPLE_IDENTIFIER;
	if (last->tracking &&
	    (last->attr.perf.task || last->attr.perf.comm || last->attr.perf.mmap))
		return;
	sources->fork_event =
		(struct event){ name, counter_dummy(first), plan->count, .tracking = true };
	attr->sample_type = first->sample_type & TRAILER_FIELDS;
	attr->inherit = attr->task = attr->sample_id_all = 1;
	add_source(sources, &sources->fork_event, true);
}

int sources_init(struct sources *sources, struct plan *plan, const struct target *target,
		 bool start_disabled, struct error *err)
{
	bool waits = start_disabled || target->kind == TARGET_CPUS;

	*sources = (struct sources){
		.plan = plan,
		.target = target,
		.items = calloc(plan->count + 1, sizeof(*sources->items)),
		.fallbacks = calloc(plan->count + 1, sizeof(*sources->fallbacks)),
	};
	if (!sources->items || !sources->fallbacks)
		return error_no_memory(err);
	/* A member waits through its leader. */
	for (size_t i = 0; i < plan->count; i++)
		add_source(sources, &plan->events[i],
			   !waits || plan->events[i].tracking || plan->events[i].leader != i);
	if (sources_follow_forks(sources))
		prepare_attach(sources);
	return 0;
}

void sources_close_probes(struct sources *sources)
{
	for (size_t i = 0; i < sources->count; i++)
		fd_close(&sources->items[i].probe_fd);
}

void sources_done(struct sources *sources)
{
	sources_close_probes(sources);
	for (size_t i = 0; i < sources->count; i++)
		fd_close(&sources->items[i].cgroup_fd);
	free(sources->items);
	free(sources->fallbacks);
}

static bool pmu_covers(const struct event *event, int cpu)
{
	return cpu < 0 || cpuset_next(&event->cpus, -1) < 0 || cpuset_has(&event->cpus, cpu);
}

bool source_runs_on(const struct sources *sources, size_t index, int cpu)
{
	const struct target *target = sources->target;
	const struct event *event = sources->items[index].event;

	if (!event->tracking && !target->every_cpu && !cpuset_has(&target->cpus, cpu))
		return false;
	return pmu_covers(event, cpu) && pmu_covers(sources->items[event->leader].event, cpu);
}

/* The first CPU that the event will be opened on, or -1. */
static int first_cpu(const struct sources *sources, size_t index)
{
	cpuset_for_each(cpu, &sources->target->online)
		if (source_runs_on(sources, index, cpu))
			return cpu;
	return -1;
}

/* A task's events are tried on lrec itself, which can neither exit nor be another user's. */
static int probe(struct sources *sources, size_t index, struct error *err)
{
	struct source *source = &sources->items[index];
	struct event *event = source->event;
	struct counter_place place = {
		.pid = sources->target->kind == TARGET_CPUS ? -1 : 0,
		.cpu = sources->target->per_thread ? -1 : first_cpu(sources, event->leader),
		.group_fd = event->leader == index ? -1 : sources->items[event->leader].probe_fd,
		.cgroup = event->cgroup,
	};

	if (event->cgroup) {
		if (source->cgroup_fd < 0)
			source->cgroup_fd = target_open_cgroup(event->cgroup, err);
		TRY(place.pid = source->cgroup_fd);
	}
	source->probe_fd =
		counter_probe(event, &place, FALLBACK_ALL, &sources->fallbacks[index], err);
	return MIN(source->probe_fd, 0);
}

static void split_group(struct sources *sources, size_t leader)
{
	const struct perf_event_attr first = sources->items[leader].event->attr.perf;
	const struct perf_event_attr *sampler = &first;

	for (size_t i = leader; i < sources->count && !sampler->sample_period; i++)
		if (sources->items[i].event->leader == leader)
			sampler = &sources->items[i].event->attr.perf;
	for (size_t i = leader; i < sources->count; i++) {
		struct source *source = &sources->items[i];
		struct perf_event_attr *attr = &source->event->attr.perf;

		if (source->event->leader != leader)
			continue;
		fd_close(&source->probe_fd);
		sources->fallbacks[i] |= FALLBACK_UNGROUPED;
		source->event->leader = i;
		source->enabled = sources->items[leader].enabled;
		attr->read_format &= ~(uint64_t)PERF_FORMAT_GROUP;
		attr->disabled = first.disabled;
		attr->enable_on_exec = first.enable_on_exec;
		/* With :S only one of them sampled. */
		if (!attr->sample_period) {
			attr->sample_period = sampler->sample_period;
			attr->freq = sampler->freq;
		}
	}
}

/* On hybrid CPUs, -C can leave out all the cores of one kind. */
static int check_placed(const struct sources *sources, struct error *err)
{
	const struct plan *plan = sources->plan;
	size_t placed = 0;

	for (size_t i = 0; i < plan->count; i++)
		placed += sources->items[i].probe_fd >= 0 && !plan->events[i].tracking;
	if (!placed)
		return error_usage(err, "%s does not count on any of the chosen CPUs",
				   plan->events[0].name);
	for (size_t i = 0; i < plan->count; i++)
		if (sources->items[i].probe_fd < 0)
			notice("%s does not count on any of the chosen CPUs", plan->events[i].name);
	return 0;
}

int sources_probe(struct sources *sources, struct error *err)
{
	for (size_t i = 0; i < sources->count;) {
		const struct event *event = sources->items[i].event;
		size_t leader = event->leader;
		int rc = 0;

		if (sources->items[i].probe_fd < 0 && first_cpu(sources, i) >= 0)
			rc = probe(sources, i, err);
		if ((rc == -EINVAL || rc == -EBADF) && !err->usage && leader != i &&
		    event->weak_group) {
			*err = (struct error){ 0 };
			split_group(sources, leader);
			i = leader;
			continue;
		}
		TRY(rc);
		i++;
	}
	TRY(check_placed(sources, err));

	/* A breakpoint holds a debug register even while it is disabled. */
	for (size_t i = 0; i < sources->count; i++)
		if (sources->items[i].event->attr.perf.type == PERF_TYPE_BREAKPOINT)
			fd_close(&sources->items[i].probe_fd);
	return 0;
}

/* For a moment neither of the two counts. That is nothing to a profile of time or of hardware
 * events, but any other event's hits may each matter. */
static bool may_take_turns(const struct plan *plan)
{
	const struct event *event = &plan->events[0];
	const struct perf_event_attr *attr = &event->attr.perf;

	return plan->count == 2 && plan->events[1].tracking && event->size_is_free &&
	       (counter_is_clock(attr) || attr_uses_hardware(attr)) && !attr->pinned &&
	       !attr->inherit_stat && !(attr->sample_type & PERF_SAMPLE_READ);
}

void sources_add_shallow(struct sources *sources)
{
	struct perf_event_attr *attr = &sources->shallow_event.attr.perf;

	if (!may_take_turns(sources->plan))
		return;
	sources->copy = COPY_WHOLE;
	sources->shallow_event = sources->plan->events[0];
	attr->sample_stack_user = STACK_SIZE_SHALLOW;
	/* Its walk too ends in a fault, at the first function without a frame pointer. */
	attr->exclude_callchain_user = 1;
	attr->wakeup_events = attr->wakeup_events ?: SHALLOW_WAKEUP;
}
