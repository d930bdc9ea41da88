/* What can be opened on this host, for `doctor`, `events` and the reason for a refusal. */
#include <sched.h>

#include "recorder/counters/counter.h"
#include "recorder/events/pmu.h"

bool counter_has_pmu(void)
{
	AUTO(pmus_done) struct pmus pmus = { 0 };
	struct error ignored;

	return pmus_load(&pmus, &ignored) == 0 && pmus.core_count;
}

int counter_try_dummy(bool whole_cpu, bool kernel)
{
	union attr attr = counter_dummy(NULL);
	struct counter_place place = { whole_cpu ? -1 : 0, whole_cpu ? sched_getcpu() : -1, -1 };

	attr.perf.disabled = 1;
	attr.perf.exclude_kernel = !kernel;

	AUTO_CLOSE int fd = counter_try(&attr, &place);

	return MIN(fd, 0);
}

int counter_check_any(enum paranoid_level level, struct error *err)
{
	int code = -counter_try_dummy(false, false);

	return counter_is_forbidden(code) ? access_refuse_any_event(code, level, err) : 0;
}

int counter_try_named(const char *name, struct counter_trial *trial, struct error *err)
{
	struct target target = { .kind = TARGET_COMMAND, .inherit = true };
	struct plan_scope scope = { .target = &target, .counting = !trial->samples };
	AUTO(plan_done) struct plan plan = { 0 };

	TRY(plan_make_one(name, &scope, &plan, err));

	/* Hybrid CPUs give one event for each kind of core, and the first speaks for them. */
	struct event *event = &plan.events[0];
	int cpu = cpuset_next(&event->cpus, -1);
	struct counter_place place = { trial->whole_cpu ? -1 : 0, cpu < 0 ? sched_getcpu() : cpu,
				       -1 };
	AUTO_CLOSE int fd = counter_probe(event, &place, FALLBACK_ALL & ~FALLBACK_CPU_CLOCK,
					  &trial->fallbacks, err);

	trial->why_silent = counter_why_silent(event);
	return MIN(fd, 0);
}
