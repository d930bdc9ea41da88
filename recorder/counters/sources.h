/* recorder/counters/sources.h: the events that a capture opens at every site, and their fallbacks.
 * Fallbacks are found before the real opens, so that every CPU and thread gets the same attr and
 * nothing that is already recording has to be undone. */
#pragma once
#include "recorder/counters/counter.h"

struct source {
	struct event *event;
	int cgroup_fd;
	int probe_fd;
	bool enabled;
	/* In the tasks' running time, kept by totals.c: when it was last enabled, and for how long
	 * it had been before. */
	uint64_t enabled_at, enabled_before;
};

/* The kernel cannot change an open event's size of stack copy. So the first event may be opened
 * twice at each site, the second time as `shallow_event`, and at most one of the two is enabled. */
enum stack_copy {
	COPY_FIXED, /* there is no second one */
	COPY_WHOLE,
	COPY_SHALLOW,
};

/* The plan's events under the plan's indexes, and then `fork_event` if it is needed. */
struct sources {
	struct plan *plan;
	const struct target *target;
	struct source *items;
	size_t count;
	unsigned *fallbacks; /* those that each has taken */

	/* Reports forks to an attach whose plan does not. Nothing of it reaches the file. */
	struct event fork_event;

	enum stack_copy copy;
	struct event shallow_event; /* it borrows the first event's strings */
};

int sources_init(struct sources *sources, struct plan *plan, const struct target *target,
		 bool start_disabled, struct error *err);
void sources_done(struct sources *sources);

/* Finds each event's fallbacks by opening it once. They change the plan. */
int sources_probe(struct sources *sources, struct error *err);

/* Makes `shallow_event`, if the probed plan allows one. */
void sources_add_shallow(struct sources *sources);

/* Call it once the real events are open: the last close of a tracepoint takes tens of ms. */
void sources_close_probes(struct sources *sources);

/* Whether the event at `index` belongs on that CPU. */
bool source_runs_on(const struct sources *sources, size_t index, int cpu);

/* Whether tasks that are already running are recorded, together with what they start. */
static inline bool sources_follow_forks(const struct sources *sources)
{
	return sources->target->kind == TARGET_TASKS && sources->target->inherit;
}
