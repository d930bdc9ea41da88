#include <string.h>
#include <sys/ioctl.h>

#include "common/notice.h"
#include "recorder/counters/counters_private.h"
#include "recorder/host/access.h"

/* What is needed only until the events are open. */
struct opening {
	unsigned *taken;
	int *probes;
	size_t probe_count;
	struct thread_list threads;
};

static void opening_done(struct opening *opening)
{
	for (size_t i = 0; i < opening->probe_count; i++)
		fd_close(&opening->probes[i]);
	free(opening->probes);
	free(opening->taken);
	thread_list_done(&opening->threads);
}

static int make_sources(struct counters *counters, const struct ring_request *request,
			bool start_disabled, struct error *err)
{
	struct plan *plan = counters->plan;
	bool waits = start_disabled || counters->target->kind == TARGET_CPUS;

	counters->sources = calloc(plan->count + 1, sizeof(*counters->sources));
	if (!counters->sources)
		return error_no_memory(err);
	for (size_t i = 0; i < plan->count; i++) {
		struct event *event = &plan->events[i];

		if (request->wake_per_sample && !event->tracking)
			event->attr.perf.wakeup_events = 1;
		/* A member waits through its leader. */
		counters->sources[counters->source_count++] = (struct source){
			.event = event,
			.cgroup_fd = -1,
			.enabled = !waits || event->tracking || event->leader != i,
		};
	}
	attach_prepare(counters);
	return 0;
}

static void find_present_cpus(struct counters *counters)
{
	struct error ignored;

	if (cpuset_read("/sys/devices/system/cpu/present", &counters->present, &ignored) < 0)
		counters->present = (struct cpuset){ 0 };
	cpuset_for_each(cpu, &counters->target->online)
		cpuset_add(&counters->present, cpu);
}

static int list_threads(const struct target *target, struct thread_list *out, struct error *err)
{
	if (target->kind == TARGET_TASKS)
		return target_list_threads(target, out, err);
	if (target->kind == TARGET_COMMAND &&
	    thread_list_add(out, target->command, target->command))
		return error_no_memory(err);
	return 0;
}

static int reserve_descriptors(const struct counters *counters, size_t threads, struct error *err)
{
	const struct target *target = counters->target;
	size_t cpus = (size_t)cpuset_count(&counters->present);
	size_t rings = target->per_thread ? threads : cpus;
	size_t sites = target->per_thread ? threads : MAX(threads, (size_t)1) * cpus;

	/* Each source also has a probe, and perhaps a cgroup. */
	return access_reserve_descriptors(
		rings + (sites + 2) * counters->source_count + target->chosen.count, err);
}

static int settle(struct counters *counters, struct opening *opening, struct error *err)
{
	size_t count = counters->source_count;

	opening->taken = calloc(count + 1, sizeof(*opening->taken));
	opening->probes = calloc(count + 1, sizeof(*opening->probes));
	if (!opening->taken || !opening->probes)
		return error_no_memory(err);
	while (opening->probe_count < count)
		opening->probes[opening->probe_count++] = -1;
	return settle_events(counters, opening->taken, opening->probes, err);
}

static int open_cpus(struct counters *counters, struct error *err)
{
	cpuset_for_each(cpu, &counters->present) {
		struct site *site = site_add(counters, -1, cpu);

		if (!site)
			return error_no_memory(err);
		if (cpuset_has(&counters->target->online, cpu))
			TRY(site_open(counters, site, err));
	}
	return 0;
}

static int open_sites(struct counters *counters, const struct thread_list *threads,
		      struct error *err)
{
	if (counters->target->kind == TARGET_CPUS)
		return open_cpus(counters, err);
	if (counters->target->kind == TARGET_TASKS)
		return attach_threads(counters, threads, err);
	return sites_open_thread(counters, counters->target->command, false, err);
}

static void say_outcome(const struct plan *plan, const unsigned *taken)
{
	counter_say_fallbacks(plan->events, taken, plan->count);
	for (size_t i = 0; i < plan->count; i++) {
		const char *reason = counter_why_silent(&plan->events[i]);

		if (reason)
			notice("%s cannot fire: %s", plan->events[i].name, reason);
		counter_say_timer_limit(&plan->events[i]);
	}
}

static int open_all(struct counters *counters, const struct ring_request *request,
		    bool start_disabled, struct error *err)
{
	AUTO(opening_done) struct opening opening = { 0 };
	const struct thread_list *threads = &opening.threads;

	find_present_cpus(counters);
	TRY(make_sources(counters, request, start_disabled, err));
	TRY(list_threads(counters->target, &opening.threads, err));
	TRY(reserve_descriptors(counters, threads->count, err));
	TRY(settle(counters, &opening, err));
	TRY(watch_start(counters, err));
	TRY(rings_map(counters, request->size, counters->target->per_thread ? threads : NULL, err));
	TRY(open_sites(counters, threads, err));
	TRY(ids_declare(counters, err));
	say_outcome(counters->plan, opening.taken);
	return 0;
}

int counters_open(struct plan *plan, struct target *target, const struct ring_request *request,
		  bool start_disabled, struct counters **ret, struct error *err)
{
	struct counters *counters = calloc(1, sizeof(*counters));

	if (!counters)
		return error_no_memory(err);
	counters->plan = plan;
	counters->target = target;

	int rc = open_all(counters, request, start_disabled, err);

	if (rc < 0)
		counters_free(counters);
	else
		*ret = counters;
	return rc;
}

void counters_free(struct counters *counters)
{
	if (!counters)
		return;
	sites_free(counters);
	rings_done(&counters->rings);
	ids_done(counters);
	watch_free(counters->watch);
	for (size_t i = 0; i < counters->source_count; i++)
		fd_close(&counters->sources[i].cgroup_fd);
	free(counters->sources);
	free(counters);
}

const struct schema *counters_schema(const struct counters *counters)
{
	return &counters->schema;
}

struct ring *counters_rings(struct counters *counters, size_t *ret_count)
{
	*ret_count = counters->rings.count;
	return counters->rings.rings;
}

/* Returns 0 or -errno, having tried every site. */
static int switch_source(struct counters *counters, size_t index, bool on)
{
	unsigned long request = on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;
	/* A fork under way copies the old state, and joins the list just too late to be told. */
	int passes = counters->target->kind != TARGET_CPUS && counters->target->inherit ? 2 : 1;
	int rc = 0;

	counters->sources[index].enabled = on;
	while (passes--)
		for (size_t i = 0; i < counters->site_count; i++) {
			int fd = counters->sites[i]->counters[index].fd;

			if (fd >= 0 && ioctl(fd, request, 0) < 0)
				rc = -errno;
		}
	return rc;
}

static int switch_events(struct counters *counters, const char *name, bool on, struct error *err)
{
	bool found = !name;

	/* A group starts and stops as one, through its leader. So members are started first, and
	 * stopped only by name. */
	for (size_t i = counters->plan->count; i-- > 0;) {
		const struct event *event = &counters->plan->events[i];

		if (event->tracking ||
		    (name ? strcmp(name, event->name) != 0 : !on && event->leader != i))
			continue;
		found = true;

		int rc = counters->stopped ? 0 : switch_source(counters, i, on);

		if (rc < 0)
			return error_set(err, -rc, "cannot %s %s", on ? "enable" : "disable",
					 event->name);
	}
	return found ? 0 : error_plain(err, ENOENT, "no event is named '%s'", name);
}

int counters_enable(struct counters *counters, const char *name, struct error *err)
{
	return switch_events(counters, name, true, err);
}

int counters_disable(struct counters *counters, const char *name, struct error *err)
{
	return switch_events(counters, name, false, err);
}

void counters_stop(struct counters *counters)
{
	/* Sideband is last in the plan, so no sample outlasts it. */
	for (size_t i = 0; i < counters->source_count && !counters->stopped; i++)
		if (counters->sources[i].event->leader == i)
			switch_source(counters, i, false);
	counters->stopped = true;
}

int counters_read(struct counters *counters, size_t index, struct event_totals *ret,
		  struct error *err)
{
	const struct event *event = &counters->plan->events[index];
	struct counter_value sum = { 0 };
	bool lost_known = event->attr.perf.read_format & PERF_FORMAT_LOST;

	for (size_t i = 0; i < counters->site_count; i++) {
		int rc = site_read(counters, counters->sites[i], index, &sum);

		/* A pinned event that lost its counter has nothing to read. */
		if (rc == -ENODATA)
			lost_known = false;
		else if (rc < 0)
			return error_set(err, -rc, "cannot read the total of %s", event->name);
	}
	*ret = (struct event_totals){
		.count = sum.count,
		.time_enabled = sum.time_enabled,
		.time_running = sum.time_running,
		.lost = sum.lost,
		.lost_known = lost_known,
		.overcounts = counters->has_late_sites,
	};
	return 0;
}
