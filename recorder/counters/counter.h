/* recorder/counters/counter.h: one event on one task or CPU: opening it, with its fallbacks and the
 * reason for a refusal, and reading it. Nothing here knows of rings. */
#pragma once
#include "recorder/events/plan.h"

struct counter_place {
	pid_t pid; /* 0 for lrec, -1 for every task; with `cgroup`, that directory's descriptor */
	int cpu;   /* -1 for wherever the task runs */
	int group_fd; /* the leader, or -1 */
	bool cgroup;
};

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
	FALLBACK_ALL = (1 << 12) - 1,
};

/* The bare system call, with the capability raised around it. Returns a descriptor or -errno. */
int counter_try(const union attr *attr, const struct counter_place *place);

/* Opens `event`, taking only those of the `allowed` fallbacks that it needs. They change its attr
 * and name, and are added to *taken. Returns a descriptor. A failure leaves `event` as it was. */
int counter_open(struct event *event, const struct counter_place *place, unsigned allowed,
		 unsigned *taken, struct error *err);

/* Explains why counter_try() gave -`code`: the one thing missing, and its fix. Returns -`code`. */
int counter_refusal(const struct event *event, const struct counter_place *place, int code,
		    struct error *err);

/* Says what the fallbacks cost, in a line for each kind. `taken` has a mask for each event. */
void counter_say_fallbacks(const struct event *events, const unsigned *taken, size_t count);

/* Whether it is cpu-clock or task-clock, which count nanoseconds and sample on a timer. */
static inline bool counter_is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK;
}

/* Says so if the kernel will sample a clock less often than it was asked to. */
void counter_say_timer_limit(const struct event *event);

/* Whether the processor's own counters are there. Most virtual machines hide them. */
bool counter_has_pmu(void);

/* Why the event, though it opens, can never fire; or NULL. */
const char *counter_why_silent(const struct event *event);

struct counter_value {
	uint64_t count, time_enabled, time_running, lost;
};

/* Fields that `read_format` lacks are 0. `member` is the event's place in its group, which matters
 * with PERF_FORMAT_GROUP. Gives -ENODATA for a pinned event that lost its counter, or -errno. */
int counter_read(int fd, uint64_t read_format, size_t member, struct counter_value *ret);
