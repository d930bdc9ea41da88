/* recorder/host/thread_spec.h: what a --threads specification comes to on this machine. */
#pragma once
#include "common/cpuset.h"

struct thread_group {
	struct cpuset cpus;     /* whose rings one thread reads */
	struct cpuset affinity; /* where it runs */
};

/* A zeroed one is empty. Only groups that the user lists can overlap, or span NUMA nodes. */
struct thread_spec {
	struct thread_group *groups;
	size_t count, capacity;
	uint64_t number; /* if the specification is one; there may be too few CPUs for it */
};

/* `text` is empty, cpu, core, package, numa, perf's CPUS/AFFINITY:... or a number. */
int thread_spec_parse(const char *text, struct thread_spec *spec, struct error *err);
void thread_spec_done(struct thread_spec *spec);

/* How many may compress. */
static inline unsigned thread_spec_workers(const struct thread_spec *spec)
{
	return (unsigned)MIN(spec->number ?: spec->count, UINT64_C(64));
}
