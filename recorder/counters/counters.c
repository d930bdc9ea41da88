#include "recorder/counters/counters.h"

#include <string.h>

#include "common/notice.h"
#include "recorder/counters/attach.h"
#include "recorder/counters/ids.h"
#include "recorder/counters/readers.h"
#include "recorder/counters/untold_loss.h"
#include "recorder/counters/watch.h"

/* Each part knows only those above it. */
struct counters {
	struct sources sources;
	struct ring_set rings;
	struct readers *readers; /* or NULL */
	struct sites sites;
	struct watch *watch;
	struct attach *attach; /* for TARGET_TASKS */
	struct ids *ids;
	bool stopped;
	bool opened_late; /* since counters_missed_sideband() */
	size_t unchanged; /* how many of the first sites have yet to follow `sources.copy` */
};

static int list_threads(const struct target *target, struct thread_list *out, struct error *err)
{
	if (target->kind == TARGET_TASKS)
		return target_list_threads(target, out, err);
	if (target->kind == TARGET_COMMAND &&
	    thread_list_add(out, target->command, target->command))
		return error_no_memory(err);
	return 0;
}

static int reserve_descriptors(const struct sites *sites, size_t threads, struct error *err)
{
	const struct target *target = sites->sources->target;
	size_t rings = target->per_thread ? threads : (size_t)cpuset_count(&sites->present);

	/* Each source also has a probe, and perhaps a cgroup. */
	return access_reserve_descriptors(
		rings + MAX(threads, (size_t)1) * sites_descriptors(sites) +
			2 * sites->sources->count + target->chosen.count,
		err);
}

/* A saving is not worth a failure, nor ids that must be rewritten. */
static void offer_shallow(struct counters *counters, size_t threads)
{
	struct sites *sites = &counters->sites;
	struct error ignored;

	if (MAX(threads, (size_t)1) * sites_descriptors(sites) > DECLARED_MAX)
		return;
	sources_add_shallow(&counters->sources);
	if (counters->sources.copy && reserve_descriptors(sites, threads, &ignored) < 0)
		counters->sources.copy = COPY_FIXED;
}

static int open_sites(struct counters *counters, struct target *target,
		      const struct thread_list *threads, struct error *err)
{
	if (target->kind == TARGET_CPUS)
		return sites_open_cpus(&counters->sites, err);
	if (target->kind == TARGET_COMMAND)
		return sites_open_thread(&counters->sites, target->command, false, err);
	TRY(attach_start(&counters->sites, target, threads, &counters->attach, err));
	return watch_set_timer(counters->watch, attach_next_look(counters->attach), err);
}

static int add_readers(struct counters *counters, const struct ring_request *request,
		       struct error *err)
{
	if (!request->readers || !request->readers->count)
		return 0;
	if (plan_waits(counters->rings.plan)) {
		notice("--threads starts no readers with --off-cpu, which must see when a ring is "
		       "full");
		return 0;
	}
	if (!plan_unwinds(counters->rings.plan))
		return readers_new(&counters->rings, request->readers, request->priority,
				   &counters->readers, err);
	notice("--threads starts no readers with --call-graph unwind, whose own workers read the "
	       "rings");
	return 0;
}

static int open_all(struct counters *counters, struct plan *plan, struct target *target,
		    const struct ring_request *request, bool start_disabled, struct error *err)
{
	AUTO(thread_list_done) struct thread_list threads = { 0 };

	/* lrec's own switches would keep it awake. */
	for (size_t i = 0; i < plan->count; i++)
		if (request->wake_per_sample && !plan->events[i].tracking && !plan->events[i].waits)
			plan->events[i].attr.perf.wakeup_events = 1;
	TRY(sources_init(&counters->sources, plan, target, start_disabled, err));
	counters->rings = (struct ring_set){ plan, target };
	sites_init(&counters->sites, &counters->sources, &counters->rings);
	TRY(list_threads(target, &threads, err));
	TRY(reserve_descriptors(&counters->sites, threads.count, err));
	TRY(sources_probe(&counters->sources, err));
	if (request->adapts_stack_copy)
		offer_shallow(counters, threads.count);
	TRY(watch_new(&counters->sites, &counters->watch, err));
	TRY(ring_set_map(&counters->rings, request->size, &threads, err));
	TRY(open_sites(counters, target, &threads, err));
	TRY(add_readers(counters, request, err));
	TRY(ids_new(&counters->sites, &counters->ids, err));
	sources_close_probes(&counters->sources);
	counter_give_notices(plan->events, counters->sources.fallbacks, plan->count);
	return 0;
}

int counters_open(struct plan *plan, struct target *target, const struct ring_request *request,
		  bool start_disabled, struct counters **ret, struct error *err)
{
	struct counters *counters = calloc(1, sizeof(*counters));

	if (!counters)
		return error_no_memory(err);

	int rc = open_all(counters, plan, target, request, start_disabled, err);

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
	ids_free(counters->ids);
	attach_free(counters->attach);
	watch_free(counters->watch);
	sites_done(&counters->sites);
	readers_free(counters->readers);
	ring_set_done(&counters->rings);
	sources_done(&counters->sources);
	free(counters);
}

const struct schema *counters_schema(const struct counters *counters)
{
	return ids_schema(counters->ids);
}

struct stage *counters_link_stages(struct counters *counters, struct stage *next)
{
	next = stage_link(ids_stage(counters->ids), next);
	if (counters->attach && attach_next_look(counters->attach))
		next = stage_link(attach_stage(counters->attach), next);
	return next;
}

uint64_t counters_record_time(const struct counters *counters,
			      const struct perf_event_header *record)
{
	return ids_record_time(counters->ids, record);
}

struct ring *counters_rings(struct counters *counters, size_t *ret_count)
{
	*ret_count = counters->rings.count;
	return counters->rings.items;
}

/* An attach that is incomplete reads ahead in the kernel's rings. */
int counters_start_readers(struct counters *counters)
{
	if (!counters->readers || (counters->attach && attach_next_look(counters->attach)))
		return -1;
	return readers_start(counters->readers);
}

static int switch_source(struct counters *counters, size_t index, bool on)
{
	struct source *source = &counters->sources.items[index];

	if (!on)
		totals_note_switch(&counters->sites, source, on);

	int rc = sites_switch(&counters->sites, index, on);

	if (on)
		totals_note_switch(&counters->sites, source, on);
	source->enabled = on;
	return rc;
}

static int switch_events(struct counters *counters, const char *name, bool on, struct error *err)
{
	const struct plan *plan = counters->sources.plan;
	bool found = !name;

	/* A group starts and stops as one, through its leader. So members are started first, and
	 * stopped only by name. */
	for (size_t i = plan->count; i-- > 0;) {
		const struct event *event = &plan->events[i];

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

enum stack_copy counters_stack_copy(const struct counters *counters)
{
	return counters->sources.copy;
}

/* The ids stage would take a late thread's two counters for two copies of one. */
bool counters_can_copy_less(const struct counters *counters)
{
	return !counters->sites.any_late &&
	       !(counters->attach && attach_next_look(counters->attach));
}

void counters_set_stack_copy(struct counters *counters, enum stack_copy copy)
{
	counters->sources.copy = copy;
	counters->unchanged = counters->sites.count;
}

int counters_change_stack_copy(struct counters *counters, struct error *err)
{
	if (!counters->unchanged)
		return 0;

	int rc = sites_change_copy(&counters->sites, &counters->unchanged);

	if (rc < 0)
		return error_set(err, -rc, "cannot change how much of the stack %s copies",
				 counters->sources.items[0].event->name);
	return counters->unchanged != 0;
}

static int continue_attach(struct counters *counters, struct error *err)
{
	struct sites *sites = &counters->sites;
	size_t known = sites->count;

	if (!counters->attach || !attach_next_look(counters->attach))
		return 0;
	attach_continue(counters->attach);
	counters->opened_late |= sites->count > known;

	int rc = 0;

	/* A site whose ids the stage lacks must not go on writing. */
	for (size_t i = known; i < sites->count; i++)
		if (rc < 0 || (rc = ids_add_site(counters->ids, sites->items[i], err)) < 0)
			site_retire(sites, sites->items[i]);
	TRY(rc);
	return watch_set_timer(counters->watch, attach_next_look(counters->attach), err);
}

void counters_stop(struct counters *counters)
{
	struct error ignored;

	/* Sideband is last in the plan, so no sample outlasts it. */
	for (size_t i = 0; i < counters->sources.count && !counters->stopped; i++)
		if (counters->sources.items[i].event->leader == i)
			switch_source(counters, i, false);
	counters->stopped = true;
	/* Nothing more is recorded, but a child that was missed is still named. */
	continue_attach(counters, &ignored);
}

int counters_fd(const struct counters *counters)
{
	return watch_fd(counters->watch);
}

/* The kernel detached the CPU's events for good when it went offline. Its ring still works. */
static int reopen_cpu(struct counters *counters, int cpu, struct error *err)
{
	struct sites *sites = &counters->sites;
	struct site *site = NULL;

	for (size_t i = 0; i < sites->count && !site; i++)
		if (sites->items[i]->cpu == cpu)
			site = sites->items[i];
	if (!site && !(site = sites_add(sites, -1, cpu)))
		return error_no_memory(err);
	site_retire(sites, site);
	TRY(site_open(sites, site, err));

	int rc = ids_add_site(counters->ids, site, err);

	if (rc < 0)
		site_retire(sites, site);
	return rc;
}

static int connect_cpu(const struct sites *sites, int cpu, struct error *err)
{
	if (!cpuset_has(&sites->present, cpu))
		return error_plain(err, ENODEV, "it was added after the tasks' events were opened");
	for (size_t i = 0; i < sites->count; i++)
		if (sites->items[i]->cpu == cpu)
			TRY(site_connect(sites, sites->items[i], err));
	return 0;
}

static int resume_cpu(struct counters *counters, int cpu, struct error *err)
{
	bool has_ring = ring_set_find(&counters->rings, 0, cpu);

	if (!has_ring)
		TRY(ring_set_add_cpu(&counters->rings, cpu, err));
	if (counters->sources.target->kind == TARGET_CPUS)
		return reopen_cpu(counters, cpu, err);
	return has_ring ? 0 : connect_cpu(&counters->sites, cpu, err);
}

/* A CPU that cannot be resumed is said, and is no reason to give up the others. */
static void resume_cpus(struct counters *counters)
{
	struct cpuset arrived;

	watch_arrivals(counters->watch, &arrived);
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

int counters_refresh(struct counters *counters, struct error *err)
{
	resume_cpus(counters);
	TRY(continue_attach(counters, err));
	return watch_target_is_gone(counters->watch) ? COUNTERS_TARGET_GONE : 0;
}

int counters_read(struct counters *counters, size_t index, struct event_totals *ret,
		  struct error *err)
{
	return totals_read(&counters->sites, index, ret, err);
}

static bool kernel_counts_loss(const struct counters *counters)
{
	const struct plan *plan = counters->sources.plan;

	return plan->events[plan->count - 1].attr.perf.read_format & PERF_FORMAT_LOST;
}

bool counters_untold_loss(struct counters *counters, uint64_t *sum)
{
	return !kernel_counts_loss(counters) &&
	       untold_loss_collect(counters->rings.items, counters->rings.count,
				   &counters->sources.plan->events[0].attr.perf, sum);
}

/* A LOST record does not say what was lost, but the tracking event's own count does. That is read
 * only where a ring has overflowed, which with -a or a command is one read for each such ring. */
int counters_missed_sideband(struct counters *counters, struct error *err)
{
	const struct sites *sites = &counters->sites;
	size_t last = counters->sources.plan->count - 1;
	const struct event *event = counters->sources.items[last].event;
	bool missed = counters->opened_late, overflowed = false;
	bool counts_loss = kernel_counts_loss(counters);

	if (!counts_loss)
		untold_loss_watch(counters->rings.items, counters->rings.count);
	counters->opened_late = false;
	for (size_t i = 0; i < counters->rings.count; i++)
		overflowed |= counters->rings.items[i].overflowed;
	if (!overflowed || !event->tracking)
		return missed;
	for (size_t i = 0; counts_loss && i < sites->count; i++) {
		struct site *site = sites->items[i];
		const struct ring *ring = ring_set_find(&counters->rings, site->tid, site->cpu);
		struct counter_value value = { 0 };

		if (!ring || !ring->overflowed)
			continue;

		int rc = site_read(sites, site, last, &value);

		if (rc < 0)
			return error_set(err, -rc, "cannot read the total of %s", event->name);
		missed |= value.lost > site->sideband_lost;
		site->sideband_lost = value.lost;
	}
	for (size_t i = 0; i < counters->rings.count; i++)
		counters->rings.items[i].overflowed = false;
	return missed || !counts_loss;
}
