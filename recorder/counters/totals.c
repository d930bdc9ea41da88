/* The kernel's "enabled" time is of little use for an event on one task and one CPU. It goes on
 * while the task runs on other CPUs, and an exiting child may or may not add that part. But the
 * tracking event is a software one, so it runs exactly when the task is on its CPU. Its running
 * time is what a hardware event's is compared with. */
#include "recorder/counters/totals.h"

#include "recorder/counters/sites.h"

/* One event too many for a PMU costs each of them 5% or more. */
#define SLACK_DIVISOR 50

/* Returns 0, -ENODATA if some site's event lost its counter, or -errno. The enabled time is the
 * longest of each thread's. */
static int sum_sites(const struct sites *sites, size_t index, struct counter_value *sum)
{
	uint64_t longest = 0;
	int result = 0;

	*sum = (struct counter_value){ 0 };
	for (size_t i = 0; i < sites->count; i++) {
		const struct site *site = sites->items[i];
		struct counter_value value = { 0 };
		int rc = site_read(sites, site, index, &value);

		if (rc < 0 && rc != -ENODATA)
			return rc;
		result = result ?: rc;
		sum->count += value.count;
		sum->lost += value.lost;
		sum->time_running += value.time_running;
		longest = MAX(longest, value.time_enabled);
		if (site->tid < 0 || i + 1 == sites->count ||
		    sites->items[i + 1]->tid != site->tid) {
			sum->time_enabled += longest;
			longest = 0;
		}
	}
	return result;
}

#define group_for_each(i, sources, index)                                                \
	for (size_t i = (sources)->items[index].event->leader;                           \
	     i < (sources)->count &&                                                     \
	     (sources)->items[i].event->leader == (sources)->items[index].event->leader; \
	     i++)

/* A group is on the PMU whole or not at all. */
static bool needs_counters(const struct sources *sources, size_t index)
{
	group_for_each(i, sources, index)
		if (attr_uses_hardware(&sources->items[i].event->attr.perf))
			return true;
	return false;
}

static bool is_timed_by_tracking(const struct sources *sources, size_t index)
{
	const struct event *last = sources->items[sources->count - 1].event;

	return sources->target->kind != TARGET_CPUS && !sources->target->per_thread &&
	       last->tracking && needs_counters(sources, index) &&
	       last->attr.perf.inherit == sources->items[index].event->attr.perf.inherit;
}

/* How long the tasks have run on the CPUs that have the event. */
static uint64_t task_time(const struct sites *sites, size_t index)
{
	struct counter_value sum = { 0 };

	for (size_t i = 0; i < sites->count; i++)
		if (source_runs_on(sites->sources, index, sites->items[i]->cpu))
			site_read(sites, sites->items[i], sites->sources->count - 1, &sum);
	return sum.time_running;
}

void totals_note_switch(const struct sites *sites, struct source *source, bool on)
{
	size_t index = (size_t)(source - sites->sources->items);

	if (on == source->enabled || !is_timed_by_tracking(sites->sources, index))
		return;
	if (on)
		source->enabled_at = task_time(sites, index);
	else
		source->enabled_before += task_time(sites, index) - source->enabled_at;
}

static uint64_t task_time_enabled(const struct sites *sites, size_t index)
{
	const struct source *source = &sites->sources->items[index];

	return source->enabled_before +
	       (source->enabled ? task_time(sites, index) - source->enabled_at : 0);
}

/* Takes the times from another event of the group if need be. Returns whether there are any. */
static bool find_times(const struct sites *sites, size_t index, struct counter_value *times)
{
	const struct sources *sources = sites->sources;

	if (counter_read_format(sources->items[index].event) & PERF_FORMAT_TOTAL_TIME_RUNNING)
		return true;
	group_for_each(i, sources, index)
		if (counter_read_format(sources->items[i].event) & PERF_FORMAT_TOTAL_TIME_RUNNING)
			return sum_sites(sites, i, times) == 0;
	return false;
}

static void set_times(const struct sites *sites, size_t index, struct counter_value times,
		      struct event_totals *totals)
{
	const struct sources *sources = sites->sources;
	const struct event *event = sources->items[index].event;
	bool hardware = needs_counters(sources, index);
	bool may_be_longer = false, may_be_shorter = false; /* than time_enabled says */

	totals->times_known = find_times(sites, index, &times);
	if (!hardware) {
		times.time_enabled = times.time_running;
	} else if (is_timed_by_tracking(sources, index)) {
		uint64_t own = task_time_enabled(sites, index);
		uint64_t leaders =
			event->leader == index ? own : task_time_enabled(sites, event->leader);

		times.time_enabled = MIN(own, leaders);
	} else if (sources->target->kind != TARGET_CPUS) {
		may_be_longer = event->attr.perf.inherit;
		may_be_shorter = cpuset_count(&event->cpus) ||
				 cpuset_count(&sources->items[event->leader].event->cpus);
	}
	totals->time_running = times.time_running;
	totals->time_enabled = MAX(times.time_enabled, times.time_running);

	bool missed =
		totals->time_enabled - totals->time_running > totals->time_enabled / SLACK_DIVISOR;

	if (hardware && (!totals->times_known || (missed ? may_be_shorter : may_be_longer)))
		totals->multiplexing = MULTIPLEXING_UNKNOWN;
	else
		totals->multiplexing = missed ? MULTIPLEXING_SHARED : MULTIPLEXING_NONE;
}

int totals_read(const struct sites *sites, size_t index, struct event_totals *ret,
		struct error *err)
{
	const struct event *event = sites->sources->items[index].event;
	struct counter_value sum;
	int rc = sum_sites(sites, index, &sum);

	if (rc < 0 && rc != -ENODATA)
		return error_set(err, -rc, "cannot read the total of %s", event->name);
	*ret = (struct event_totals){
		.count = sum.count,
		.multiplexing = MULTIPLEXING_EVICTED,
		.lost = sum.lost,
		.lost_known = rc == 0 && (event->attr.perf.read_format & PERF_FORMAT_LOST),
		.overcounts = sites->any_late,
	};
	if (rc == 0)
		set_times(sites, index, sum, ret);
	return 0;
}
