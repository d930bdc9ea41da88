/* recorder/host/perf_event.h: the one call of perf_event_open. It has no fallbacks and explains no
 * refusal: counters/counter.h does that for every event that a user asks for. */
#pragma once
#include <sys/types.h>

#include "common/format.h"

struct counter_place {
	pid_t pid; /* 0 for lrec, -1 for every task; with `cgroup`, that directory's descriptor */
	int cpu;   /* -1 for wherever the task runs */
	int group_fd; /* the leader, or -1 */
	bool cgroup;
};

/* The bare system call, with the capability raised around it. Returns a descriptor or -errno. */
int counter_try(const union attr *attr, const struct counter_place *place);

/* An event that counts nothing and needs no privilege. It has the clock of `like`, if given. */
union attr counter_dummy(const struct perf_event_attr *like);
