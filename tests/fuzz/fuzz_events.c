/* Event lists, from text to the file's attrs, on this host's PMUs. Each line is the value of one
 * -e, or after a # of one -G. */
#include <string.h>

#include "common/sideband_kinds.h"
#include "fuzz.h"
#include "recorder/cli/say.h"
#include "recorder/events/plan.h"

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void check(const struct plan *plan)
{
	for (size_t i = 0; i < plan_file_count(plan); i++) {
		const struct event *event = &plan->events[i];
		union attr attr = plan_file_attr(plan, i);

		require(event->name && *event->name);
		require(event->leader == i || (i && event->leader == event[-1].leader));
		require(attr.perf.size == plan->events[0].attr.perf.size);
		require(!attr.perf.write_backward);
		require(plan_file_count(plan) == 1 ||
			attr.perf.sample_type & PERF_SAMPLE_IDENTIFIER);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct target target = { .kind = TARGET_CPUS, .inherit = true };
	/* No tracefs: looking through a real one for each typo would take all the time. */
	static const struct plan_scope scope = { &target, .sideband_asked = SIDEBAND_ALL,
						 .tracefs = "/proc/none" };
	AUTO(event_options_done) struct event_options options = { 0 };
	AUTO_FREE char *text = strndup((const char *)data, size);
	AUTO(plan_done) struct plan plan = { 0 };
	struct error err;

	say_set_level(SAY_QUIET);
	for (char *rest = text; rest;) {
		const char *line = strsep(&rest, "\n");
		bool cgroups = *line == '#' && options.steps.count;

		require(event_steps_add(&options.steps, cgroups ? STEP_CGROUPS : STEP_EVENTS,
					line + cgroups, &err) == 0);
	}
	if (plan_make(&options, &scope, &plan, &err) == 0)
		check(&plan);
	else
		require(*err.message);
	return 0;
}
