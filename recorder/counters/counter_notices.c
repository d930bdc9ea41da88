/* What the user is told of an event that opened, but not quite as asked. */
#include <string.h>

#include "common/notice.h"
#include "recorder/counters/counter.h"

#define NAMES_SHOWN 3
#define TIMER_PERIOD_LEAST 10000 /* ns; the kernel lengthens a shorter one without a word */

static const struct {
	unsigned fallback;
	bool per_event;
	const char *text;
} notes[] = {
	{ FALLBACK_HOST_ONLY, true, "the PMU cannot count in guests, so they are left out" },
	{ FALLBACK_WITH_GUESTS, true, "the PMU cannot leave guests out, so they are counted too" },
	{ FALLBACK_UNGROUPED, true, "the weak group does not open whole, so each is on its own" },
	{ FALLBACK_NO_INHERIT, true,
	  "this kernel cannot read counters in the samples of new threads and children, so those "
	  "are not followed" },
	{ FALLBACK_PLAIN_WEIGHT, false, "this kernel gives a sample one weight, not three" },
	{ FALLBACK_NO_BRANCH_INDEX, false, "this kernel gives branch stacks no hardware index" },
	{ FALLBACK_NO_BPF, false, "this kernel does not report BPF programs as they are loaded" },
	{ FALLBACK_NO_BUILD_ID, false, "this kernel cannot put build ids in mapping records" },
};

/* Returns how many events took the fallback. */
static size_t list_names(const struct event *events, const unsigned *taken, size_t count,
			 unsigned fallback, struct buf *out)
{
	size_t found = 0;

	buf_clear(out);
	for (size_t i = 0; i < count; i++)
		if ((taken[i] & fallback) && found++ < NAMES_SHOWN)
			buf_printf(out, "%s%s", out->size ? ", " : "", events[i].name);
	if (found > NAMES_SHOWN)
		buf_printf(out, " and %zu more", found - NAMES_SHOWN);
	return found;
}

static void say_cpu_clock(const struct event *event)
{
	notice("%s, so recording cpu-clock instead of cycles%s",
	       counter_has_pmu() ? "this machine's PMU cannot sample" : "this machine has no PMU",
	       event->attr.perf.freq ? "" : "; the period is now in nanoseconds");
}

static void say_fallbacks(const struct event *events, const unsigned *taken, size_t count)
{
	AUTO(buf_done) struct buf names = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (taken[i] & FALLBACK_CPU_CLOCK)
			say_cpu_clock(&events[i]);
		/* The default event takes what there is, so only a typed :P is worth a line. */
		if (taken[i] & FALLBACK_LESS_PRECISE)
			notice_at(events[i].implied ? NOTICE_VERBOSE : NOTICE_NORMAL,
				  "%s: the highest precision here is %d of 3", events[i].name,
				  (int)events[i].attr.perf.precise_ip);
	}
	if (list_names(events, taken, count, FALLBACK_USER_ONLY, &names))
		notice("recording user space only (%s): the kernel needs CAP_PERFMON, or "
		       "kernel.perf_event_paranoid at 1 or less (it is %d); see 'lrec doctor'",
		       buf_text(&names), access_paranoid());
	if (list_names(events, taken, count, FALLBACK_NO_LOST_COUNT, &names))
		notice_verbose("this kernel counts lost records for each ring, not for each event");
	for (size_t i = 0; i < ARRAY_SIZE(notes); i++) {
		if (!list_names(events, taken, count, notes[i].fallback, &names))
			continue;
		if (notes[i].per_event)
			notice("%s: %s", buf_text(&names), notes[i].text);
		else
			notice("%s", notes[i].text);
	}
}

static void say_timer_limit(const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr.perf;

	if (counter_is_clock(attr) && !attr->freq && attr->sample_period &&
	    attr->sample_period < TIMER_PERIOD_LEAST)
		notice("%s is sampled every %d ns, not %llu: the kernel's timer is no faster",
		       event->name, TIMER_PERIOD_LEAST, attr->sample_period);
}

/* These tracepoints report the registers of user space. */
static bool is_user_tracepoint(const char *name)
{
	static const char *const prefixes[] = { "syscalls:", "uprobes:", "probe_", "sdt_",
						"user_events:" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

const char *counter_why_silent(const struct event *event)
{
	static const char in_kernel[] = "it happens only in the kernel, which is left out";
	const struct perf_event_attr *attr = &event->attr.perf;

	if (attr->type == PERF_TYPE_TRACEPOINT)
		return attr->exclude_kernel && !is_user_tracepoint(event->tracepoint) ? in_kernel
										      : NULL;
	if (attr->type != PERF_TYPE_SOFTWARE)
		return NULL;
	switch (attr->config) {
	case PERF_COUNT_SW_CONTEXT_SWITCHES:
	case PERF_COUNT_SW_CPU_MIGRATIONS:
	case PERF_COUNT_SW_CGROUP_SWITCHES:
		return attr->exclude_kernel ? in_kernel : NULL;
	case PERF_COUNT_SW_PAGE_FAULTS:
	case PERF_COUNT_SW_PAGE_FAULTS_MIN:
	case PERF_COUNT_SW_PAGE_FAULTS_MAJ:
		return attr->exclude_user && attr->exclude_kernel
			       ? "it happens only in user space and the kernel, which are left out"
			       : NULL;
#ifdef __x86_64__
	case PERF_COUNT_SW_ALIGNMENT_FAULTS:
	case PERF_COUNT_SW_EMULATION_FAULTS:
		return "x86-64 has no such faults";
#endif
	default:
		return NULL;
	}
}

void counter_give_notices(const struct event *events, const unsigned *taken, size_t count)
{
	say_fallbacks(events, taken, count);
	for (size_t i = 0; i < count; i++) {
		const char *reason = counter_why_silent(&events[i]);

		if (reason)
			notice("%s cannot fire: %s", events[i].name, reason);
		say_timer_limit(&events[i]);
	}
}
