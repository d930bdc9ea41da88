#include "recorder/counters/totals.h"

#include "recorder/counters/sites.h"

/* A thread's sites start and stop one after another, so its times differ a little even with a
 * counter to itself. One event too many for a PMU costs each of them 5% or more. */
#define SKEW_SHARE 50
#define SKEW_NS (10 * NS_PER_MS)

/* Returns 0, -ENODATA if some site's event lost its counter, or -errno. */
static int sum_sites(const struct sites *sites, size_t index, struct counter_value *sum)
{
	uint64_t thread_enabled = 0;
	int result = 0;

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
		/* A thread's event on one CPU is "enabled" whenever the thread runs on any. Some
		 * kernels drop the end of that time on all but the CPU where it exits. */
		thread_enabled = MAX(thread_enabled, value.time_enabled);
		if (site->tid < 0 || i + 1 == sites->count ||
		    sites->items[i + 1]->tid != site->tid) {
			sum->time_enabled += thread_enabled;
			thread_enabled = 0;
		}
	}
	return result;
}

/* How long the tasks ran on kinds of core that lack the event. Returns whether that is known. */
static bool time_elsewhere(const struct sites *sites, size_t index, uint64_t *ret)
{
	const struct sources *sources = sites->sources;
	const struct event *event = sources->items[index].event;
	size_t last = sources->count - 1;
	struct counter_value elsewhere = { 0 };

	*ret = 0;
	if (sources->target->kind == TARGET_CPUS ||
	    !(cpuset_count(&event->cpus) +
	      cpuset_count(&sources->items[event->leader].event->cpus)))
		return true;
	if (sources->target->per_thread || !sources->items[last].event->tracking)
		return false;
	for (size_t i = 0; i < sites->count; i++)
		if (!source_runs_on(sources, index, sites->items[i]->cpu) &&
		    site_read(sites, sites->items[i], last, &elsewhere) < 0)
			return false;
	*ret = elsewhere.time_running;
	return true;
}

static bool has_times(const struct event *event)
{
	return counter_read_format(event) & PERF_FORMAT_TOTAL_TIME_RUNNING;
}

/* A group is on the PMU whole or not at all, so any of its events can give the times. */
static void set_times(const struct sites *sites, size_t index, struct counter_value sum,
		      struct event_totals *totals)
{
	const struct source *sources = sites->sources->items;
	size_t leader = sources[index].event->leader;
	bool hardware = false;
	uint64_t elsewhere;

	totals->times_known = has_times(sources[index].event);
	for (size_t i = leader; i < sites->sources->count && sources[i].event->leader == leader;
	     i++) {
		hardware |= counter_is_hardware(&sources[i].event->attr.perf);
		if (!totals->times_known && has_times(sources[i].event)) {
			sum = (struct counter_value){ 0 };
			totals->times_known = sum_sites(sites, i, &sum) == 0;
		}
	}

	bool comparable = time_elsewhere(sites, index, &elsewhere) && totals->times_known;
	uint64_t missed = sum.time_enabled - MIN(sum.time_enabled, sum.time_running + elsewhere);

	totals->time_running = sum.time_running;
	totals->time_enabled = sum.time_running + missed;
	if (hardware && !comparable)
		totals->multiplexing = MULTIPLEXING_UNKNOWN;
	else if (hardware && missed > totals->time_enabled / SKEW_SHARE &&
		 missed > MIN(SKEW_NS, sum.time_running))
		totals->multiplexing = MULTIPLEXING_SHARED;
	else
		totals->multiplexing = MULTIPLEXING_NONE;
}

int totals_read(const struct sites *sites, size_t index, struct event_totals *ret,
		struct error *err)
{
	const struct event *event = sites->sources->items[index].event;
	struct counter_value sum = { 0 };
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
