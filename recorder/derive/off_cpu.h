/* recorder/derive/off_cpu.h: --off-cpu, as the capture loop sees it: a stage of waits.h for each
 * pair of events, and all that those must be told. The main thread makes every call. */
#pragma once
#include "common/json.h"
#include "recorder/derive/waits.h"

/* Everything here is borrowed until off_cpu_free(). */
struct off_cpu_setup {
	const struct off_cpu_options *options;
	const struct plan *plan;
	const struct target *target;
	const struct schema *ring_schema;
	const struct schema *schema; /* of what comes in, which has been unwound */
	bool paused;                 /* the events begin disabled */
	bool overwritten;            /* only the latest samples are kept */

	/* Since when a ring has been too full for a switch, or 0. It is cleared once read. */
	uint64_t *full_since;
};

struct off_cpu;

/* Says what a lack of privilege costs. On failure too, free *ret. */
int off_cpu_new(const struct off_cpu_setup *setup, struct off_cpu **ret, struct error *err);
void off_cpu_free(struct off_cpu *off_cpu); /* takes NULL */

/* The events as the file shows them, which parses the records that come out. */
const struct schema *off_cpu_schema(const struct off_cpu *off_cpu);

/* Puts the stages before `next`, and returns the first. */
struct stage *off_cpu_link(struct off_cpu *off_cpu, struct stage *next);

/* The time on the clock of the records. */
uint64_t off_cpu_now(const struct off_cpu *off_cpu);

/* Call it just after the events are enabled. */
int off_cpu_resume(struct off_cpu *off_cpu, struct error *err);

/* Threads that never switch are found only in /proc: after the events are enabled, and after loss.
 * If that is due, this looks at a few, and hands samples for them to `unwinder`, which must lead to
 * the stages. Call it after a round. Returns 1 if there should be another round at once. */
int off_cpu_find_sleepers(struct off_cpu *off_cpu, struct stage *unwinder, struct error *err);

/* Whether that has yet to end, for which the stages must have had every earlier fork. */
bool off_cpu_is_searching(const struct off_cpu *off_cpu);

/* Call it after a round, just before the events are disabled. It first finishes that search,
 * even one that is not yet due. */
int off_cpu_pause(struct off_cpu *off_cpu, struct stage *unwinder, struct error *err);

/* A thread is never seen to wake if it is moved out of its cgroup while it waits, or if it was
 * already exiting when the events began. This drops such waits. Call it before the round that comes
 * before a cut. */
int off_cpu_check_waiters(struct off_cpu *off_cpu, struct error *err);

/* Hands on all waiting up to the last round's horizon, before a file ends. */
int off_cpu_cut(struct off_cpu *off_cpu, struct error *err);

/* The nanoseconds that have been written for one of the plan's events of waits. */
uint64_t off_cpu_event_ns(const struct off_cpu *off_cpu, size_t index);
struct waits_stats off_cpu_stats(const struct off_cpu *off_cpu);

/* Says its lines of the closing report, and gives the summary's "off_cpu" object. */
void off_cpu_report(const struct off_cpu *off_cpu);
json_t *off_cpu_summary(const struct off_cpu *off_cpu);
