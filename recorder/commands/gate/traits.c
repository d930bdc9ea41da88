#include "recorder/commands/gate/traits.h"

#include <stdio.h>
#include <string.h>

#include "recorder/counters/counter.h"
#include "recorder/events/names.h"

struct name_search {
	struct event_code code;
	char *name;
};

/* On a hybrid CPU, the upper half of a generic config names the PMU. */
static struct event_code code_of(const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr.perf;

	return (struct event_code){ attr->type, counter_is_generic(attr) ? (uint32_t)attr->config
									 : attr->config };
}

static bool is(const struct event *event, uint32_t type, uint64_t config)
{
	return code_of(event).type == type && code_of(event).config == config;
}

static int match_code(void *context, const char *name, const char *alias UNUSED,
		      struct event_code code)
{
	struct name_search *search = context;

	if (!search->name && code.type == search->code.type && code.config == search->code.config)
		search->name = strdup(name);
	return 0;
}

char *trait_usual_name(const struct event *event)
{
	struct name_search search = { code_of(event) };
	const char *name = event->name;
	size_t length = strlen(name);

	if (event->tracepoint)
		return strdup(event->tracepoint);
	names_for_each(match_code, &search);
	if (search.name)
		return search.name;
	while (length && strchr(EVENT_MODIFIERS, name[length - 1]))
		length--;
	if (length && name[length - 1] == ':')
		return strndup(name, length - 1);
	return length && name[length - 1] == '/' ? strndup(name, length) : strdup(name);
}

char *trait_levels(const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	const char *levels = attr->exclude_kernel ? "user" : "user+kernel";
	const char *side = "";
	char *text;

	if (attr->exclude_user)
		levels = attr->exclude_kernel ? "hypervisor" : "kernel";
	if (event->guest_given && attr->exclude_host != attr->exclude_guest)
		side = attr->exclude_host ? ", in guests" : ", on the host";
	return asprintf(&text, "%s%s%s", levels, side, attr->exclude_idle ? ", not idle" : "") < 0
		       ? NULL
		       : text;
}

enum figure_unit trait_unit(const struct event *event)
{
	return trait_usage_field(event) == USAGE_CPU_TIME ? UNIT_NS : UNIT_EVENTS;
}

static bool follows_the_scheduler(const char *tracepoint)
{
	static const char *const prefixes[] = { "sched:sched_sw",
						"sched:sched_wak",
						"sched:sched_stat",
						"sched:sched_migrate",
						"irq",
						"ipi:",
						"timer:",
						"power:",
						"rcu:",
						"tlb:" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(tracepoint, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

bool trait_is_noisy(const struct event *event)
{
	enum usage_field field = trait_usage_field(event);

	if (event->tracepoint)
		return follows_the_scheduler(event->tracepoint);
	return event->attr.perf.type != PERF_TYPE_BREAKPOINT && field != USAGE_FAULTS &&
	       field != USAGE_MINOR_FAULTS && field != USAGE_MAJOR_FAULTS &&
	       !is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS) &&
	       !is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS);
}

bool trait_is_cpu_work(const struct event *event)
{
	return trait_usage_field(event) == USAGE_CPU_TIME || trait_always_fires(event) ||
	       (!event->attr.perf.exclude_user &&
		(is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS) ||
		 is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES)));
}

bool trait_is_user_instructions(const struct event *event)
{
	return !event->attr.perf.exclude_user &&
	       is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
}

bool trait_always_fires(const struct event *event)
{
	return !event->attr.perf.exclude_user && !event->attr.perf.exclude_host &&
	       (is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS) ||
		is(event, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES));
}

static bool same_levels(const struct event *a, const struct event *b)
{
	AUTO_FREE char *first = trait_levels(a);
	AUTO_FREE char *second = trait_levels(b);

	return first && second && !strcmp(first, second);
}

bool trait_twins(const struct event *a, const struct event *b)
{
	return counter_is_generic(&a->attr.perf) && is(b, code_of(a).type, code_of(a).config) &&
	       a->attr.perf.config != b->attr.perf.config && same_levels(a, b);
}

enum usage_field trait_usage_field(const struct event *event)
{
	if (event->attr.perf.type != PERF_TYPE_SOFTWARE)
		return USAGE_COUNT;
	switch (event->attr.perf.config) {
	case PERF_COUNT_SW_CPU_CLOCK:
	case PERF_COUNT_SW_TASK_CLOCK:
		return USAGE_CPU_TIME;
	case PERF_COUNT_SW_PAGE_FAULTS:
		return USAGE_FAULTS;
	case PERF_COUNT_SW_PAGE_FAULTS_MIN:
		return USAGE_MINOR_FAULTS;
	case PERF_COUNT_SW_PAGE_FAULTS_MAJ:
		return USAGE_MAJOR_FAULTS;
	case PERF_COUNT_SW_CONTEXT_SWITCHES:
		return USAGE_SWITCHES;
	default:
		return USAGE_COUNT;
	}
}
