/* recorder/events/off_cpu.h: the events of --off-cpu, as the kernel has them and as a file does.
 * They come in pairs, one for each cgroup. For the kernel, the first samples each task that leaves
 * a CPU, and the second is a dummy that carries the SWITCH records. If that is `unwound`, it is for
 * the samples that lrec makes of sleeping threads. In the file they have one layout, and their
 * periods are nanoseconds. */
#pragma once
#include "common/schema.h"
#include "recorder/events/draft.h"

#define OFF_CPU_BLOCKED "offcpu-time" /* perf's name */
#define OFF_CPU_RUNNABLE "offcpu-runnable"

/* Appends the pairs to drafts that have been configured. */
int off_cpu_add_events(const struct event_options *options, const struct plan_scope *scope,
		       struct drafts *drafts, struct error *err);

/* What the file shows for one of a pair, whose first has the attr `sampler`. */
union attr off_cpu_file_attr(const union attr *sampler, enum wait_kind kind);

/* The name of a file's event that lrec derived, known by its attr alone; or NULL. */
const char *off_cpu_derived_name(const struct perf_event_attr *attr);

/* Whether it is the event of perf record --off-cpu, whose sums all come at the file's end. */
bool off_cpu_is_perfs(const struct schema_event *event);
