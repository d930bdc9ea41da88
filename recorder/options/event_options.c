#include "recorder/events/event_options.h"

#include <string.h>
#include <strings.h>

#include "common/buf.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/options/groups.h"

#define FIELD(member) offsetof(struct event_options, member)

static int take_events(void *field, const struct option_use *use, struct error *err)
{
	return event_steps_add(field, STEP_EVENTS, use->text, err);
}

static int take_vendor_events(void *field, const struct option_use *use, struct error *err)
{
	return event_steps_add(field, STEP_VENDOR_EVENTS, use->text, err);
}

static int take_switch_events(void *field, const struct option_use *use, struct error *err)
{
	return event_steps_add(field, STEP_SWITCH_EVENTS, use->text, err);
}

static int add_qualifier(struct event_steps *steps, enum event_step_kind kind, const char *text,
			 struct error *err)
{
	if (!steps->count)
		return error_usage(err, "it must come after the -e that it applies to");
	return event_steps_add(steps, kind, text, err);
}

static int take_filter(void *field, const struct option_use *use, struct error *err)
{
	if (!use->text[strspn(use->text, " \t")])
		return error_usage(err, "the expression is empty");
	return add_qualifier(field, STEP_FILTER, use->text, err);
}

static int take_exclude_self(void *field, const struct option_use *use UNUSED, struct error *err)
{
	return add_qualifier(field, STEP_EXCLUDE_SELF, NULL, err);
}

static int take_cgroups(void *field, const struct option_use *use, struct error *err)
{
	return event_steps_add(field, STEP_CGROUPS, use->text, err);
}

static const struct option_spec event_specs[] = {
	{ 'e', "event", "LIST", take_events, FIELD(steps),
	  "events to sample (default: cycles); 'lrec events' lists them" },
	{ 0, "filter", "EXPR", take_filter, FIELD(steps),
	  "keep only the hits of the preceding tracepoints that match" },
	{ 0, "exclude-perf", NULL, take_exclude_self, FIELD(steps),
	  "leave out lrec's own hits of the preceding tracepoints" },
	{ 'G', "cgroup", "LIST", take_cgroups, FIELD(steps),
	  "limit the preceding events to cgroups: one for each, or one for all" },
	{ 0, "pfm-events", "LIST", take_vendor_events, FIELD(steps),
	  "events to sample, in libpfm4's syntax" },
	{ 0, "switch-output-event", "LIST", take_switch_events, FIELD(steps),
	  "start a new file whenever one of these events fires" },
	{ 0, "group", NULL, option_flag, FIELD(one_group), "put all events in one group" },
	{ 0, "all-kernel", NULL, option_flag, FIELD(all_kernel), "sample only in the kernel" },
	{ 0, "all-user", NULL, option_flag, FIELD(all_user), "sample only in user space" },
};

const struct option_group event_option_group = { "Events", event_specs, ARRAY_SIZE(event_specs) };

static int take_frequency(void *field, const struct option_use *use, struct error *err)
{
	if (strcasecmp(use->text, "max") != 0)
		return option_positive(field, use, err);
	*(uint64_t *)field = FREQUENCY_MAX;
	return 0;
}

static int take_default_call_graph(void *field, const struct option_use *use UNUSED,
				   struct error *err UNUSED)
{
	event_options_use_call_graph(field);
	return 0;
}

static int take_call_graph(void *field, const struct option_use *use, struct error *err)
{
	return call_graph_parse(use->negated ? "no" : use->text, field, err);
}

static int take_clock(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = { "monotonic", "mono",     "monotonic_raw",
					     "raw",       "realtime", "real",
					     "boottime",  "boot",     "tai" };
	static const clockid_t ids[] = { CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME,
					 CLOCK_BOOTTIME, CLOCK_TAI }; /* one for each two names */
	struct event_clock *clock = field;
	struct error ignored;
	uint64_t number;

	clock->given = !use->negated;
	if (use->negated)
		return 0;

	const char *name = use->text + (strncasecmp(use->text, "CLOCK_", 6) == 0 ? 6 : 0);
	bool numeric = parse_number(name, &number, &ignored) == 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		clock->id = ids[i / 2];
		if (numeric ? number == (uint64_t)clock->id : strcasecmp(name, names[i]) == 0)
			return 0;
	}
	return text_pick(name, names, ARRAY_SIZE(names), err);
}

static const struct option_spec sampling_specs[] = {
	{ 'F', "freq", "HZ", take_frequency, FIELD(frequency),
	  "samples a second, or 'max' (default: 4000)" },
	{ 0, "strict-freq", NULL, option_flag, FIELD(strict_frequency),
	  "fail if the kernel's limit is below -F, rather than lower it" },
	{ 'c', "count", "N", option_positive, FIELD(period), "sample every Nth event",
	  OPTION_NEGATABLE },
	{ 'n', "no-samples", NULL, option_flag, FIELD(no_samples), "count, and take no samples" },
	{ 'g', NULL, NULL, take_default_call_graph, 0,
	  "record call graphs, by frame pointer unless --call-graph says otherwise" },
	{ 0, "call-graph", "MODE", take_call_graph, FIELD(call_graph),
	  "fp[,DEPTH][,defer], unwind[,SIZE] (needs no frame pointers; default: as much stack as "
	  "it takes), "
	  "dwarf[,SIZE] (default: 8192) or lbr",
	  OPTION_NEGATABLE },
	{ 0, "kernel-callchains", NULL, option_flag, FIELD(kernel_callchains),
	  "record only the kernel's part of call chains" },
	{ 0, "user-callchains", NULL, option_flag, FIELD(user_callchains),
	  "record only the user's part of call chains" },
	{ 'k', "clockid", "CLOCK", take_clock, FIELD(clock),
	  "time samples by monotonic, monotonic_raw, realtime, boottime or tai", OPTION_NEGATABLE },
};

const struct option_group sampling_option_group = { "Sampling", sampling_specs,
						    ARRAY_SIZE(sampling_specs) };
