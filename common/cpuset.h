/* common/cpuset.h: sets of CPUs, and their text form, such as "0,2-3". A zeroed set is empty. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

#define CPUSET_MAX 8192 /* the largest NR_CPUS that Linux offers */

struct cpuset {
	uint64_t words[CPUSET_MAX / 64];
};

static inline bool cpuset_has(const struct cpuset *set, int cpu)
{
	return cpu >= 0 && cpu < CPUSET_MAX && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

static inline void cpuset_add(struct cpuset *set, int cpu)
{
	set->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

/* Removes the CPUs that `other` lacks. */
void cpuset_keep(struct cpuset *set, const struct cpuset *other);

int cpuset_count(const struct cpuset *set);

/* The lowest CPU above `cpu`, or -1. */
int cpuset_next(const struct cpuset *set, int cpu);

/* The highest CPU, or -1. */
int cpuset_last(const struct cpuset *set);

#define cpuset_for_each(cpu, set) \
	for (int cpu = cpuset_next(set, -1); cpu >= 0; cpu = cpuset_next(set, cpu))

/* Empty text is the empty set. Bad text is a usage error. */
int cpuset_parse(const char *text, struct cpuset *ret, struct error *err);
int cpuset_read(const char *path, struct cpuset *ret, struct error *err);

/* Without sysfs, it gives the CPUs that this process may run on. */
int cpuset_online(struct cpuset *ret, struct error *err);

void cpuset_format(const struct cpuset *set, struct buf *out);
