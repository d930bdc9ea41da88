/* recorder/counters/counter.h: one event on one task or CPU. Recording, the gate, `doctor` and
 * `events` all open theirs here: counter_probe() once, which settles the attr, and then
 * counter_open() wherever it is to count. Nothing here knows of rings. */
#pragma once
#include "common/schema.h"
#include "recorder/events/plan.h"
#include "recorder/host/access.h"
#include "recorder/host/perf_event.h"

enum fallback {
	FALLBACK_CPU_CLOCK = 1 << 0, /* in place of cycles */
	FALLBACK_USER_ONLY = 1 << 1,
	FALLBACK_LESS_PRECISE = 1 << 2, /* :P */
	FALLBACK_HOST_ONLY = 1 << 3,
	FALLBACK_UNGROUPED = 1 << 4, /* :W; taken by whoever opens the group */
	FALLBACK_NO_LOST_COUNT = 1 << 5,
	FALLBACK_NO_BUILD_ID = 1 << 6,
	FALLBACK_PLAIN_WEIGHT = 1 << 7,
	FALLBACK_NO_BRANCH_INDEX = 1 << 8,
	FALLBACK_NO_BPF = 1 << 9,
	FALLBACK_WITH_GUESTS = 1 << 10,
	FALLBACK_NO_INHERIT = 1 << 11,
	FALLBACK_NO_EXTENDED_TYPE = 1
				    << 12, /* the CPU chooses the PMU, not the top half of config */
	FALLBACK_ALL = (1 << 13) - 1,
};

enum counter_start {
	START_NOW,
	START_AT_EXEC,
	START_DISABLED,
};

/* Opens `event` so that it never counts, taking only those of the `allowed` fallbacks that it
 * needs. They change its attr and name, and are added to *taken. Returns a descriptor. */
int counter_probe(struct event *event, const struct counter_place *place, unsigned allowed,
		  unsigned *taken, struct error *err);

/* Opens `event` as it is, with its filter. Returns a descriptor. */
int counter_open(const struct event *event, const struct counter_place *place,
		 enum counter_start start, struct error *err);

/* What counter_open() asks for: the attr's read_format, and also the times that show multiplexing,
 * unless they would change the layout of samples. */
uint64_t counter_read_format(const struct event *event);

struct counter_value {
	uint64_t count, time_enabled, time_running, lost;
};

/* Fields that counter_read_format() lacks are 0. `member` is its place in its group, which
 * matters with PERF_FORMAT_GROUP. Gives -ENODATA for a pinned event that lost its counter, or
 * -errno. */
int counter_read(int fd, const struct event *event, size_t member, struct counter_value *ret);

/* Closes the descriptors, without waiting as the last close of a tracepoint does. */
void counter_close_quickly(const int *fds, size_t count);

/* Whether the errno of an open means that lrec may not, rather than that the event is wrong. */
static inline bool counter_is_forbidden(int code)
{
	return code == EACCES || code == EPERM || code == ENOSYS;
}

/* Whether it is a hardware or cache event by a name that all PMUs share. */
static inline bool counter_is_generic(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

/* Whether it is cpu-clock or task-clock, which count nanoseconds and sample on a timer. */
static inline bool counter_is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK;
}

/* counter_refusal.c */

/* Explains why counter_try() gave -`code`: the one thing missing, and its fix. Returns -`code`. */
int counter_refusal(const struct event *event, const struct counter_place *place, int code,
		    struct error *err);

/* counter_notices.c */

/* Tells where the events will not do quite as asked. `taken` has the fallbacks of each. */
void counter_give_notices(const struct event *events, const unsigned *taken, size_t count);

/* Why the event, though it opens, can never fire; or NULL. */
const char *counter_why_silent(const struct event *event);

/* counter_host.c */

/* Whether the processor's own counters are there. Most virtual machines hide them. */
bool counter_has_pmu(void);

/* Returns 0 if lrec may record its own tasks or a whole CPU, in the kernel or not; or -errno. */
int counter_try_dummy(bool whole_cpu, bool kernel);

/* Fails, with the cause and its fix, if no event at all can be opened. The fix allows `level`. */
int counter_check_any(enum paranoid_level level, struct error *err);

struct counter_trial {
	bool samples, whole_cpu; /* what to try */
	unsigned fallbacks;      /* what it took */
	const char *why_silent;
};

/* Whether the event of that name opens here, as itself rather than as cpu-clock. */
int counter_try_named(const char *name, struct counter_trial *trial, struct error *err);
