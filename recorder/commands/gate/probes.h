/* recorder/commands/gate/probes.h: from an event's name to a figure, and the means of measuring it
 * here. */
#pragma once
#include "recorder/commands/gate/function_finder.h"
#include "recorder/commands/gate/launch.h"
#include "recorder/events/plan.h"

#define SYSCALLS_EVENT "raw_syscalls:sys_enter"
#define PARTS_MOST 4

/* How one figure is measured. */
struct probe {
	/* A counter has a part for each kind of core. Any other figure has none. */
	struct event parts[PARTS_MOST];
	size_t part_count;
	enum usage_field field; /* without parts */
	/* Open for the whole gate, since the last close of a tracepoint takes tens of ms. */
	int held_fd;
	int fds[PARTS_MOST]; /* during a run */
	size_t pass;         /* which of a sample's runs counts it */
	uint64_t value;      /* in the sample under way */
	uint64_t in_region; /* its counts where the run left its region, less those where it entered
			     */
};

/* items[i] measures result->figures.items[i]. */
struct probes {
	struct gate_result *result;
	enum source_choice source;
	struct probe *items;
	size_t count, capacity;
	/* User page faults, which every program has. The kernel drops a privileged program's
	 * counters without a word, and only a 0 here tells that from a real 0 in another counter.
	 * It has no part until some figure is a counter. */
	struct probe fault_check;
	bool refused;                  /* this host allows no counter at all */
	struct function_finder finder; /* of --region */
};

/* Called for each figure that a selector names, whether it is new or was there. `why` is the
 * reason if it has just been found missing, and NULL otherwise. */
typedef int probe_visit_fn(void *context, struct figure *figure, const struct error *why,
			   struct error *err);

struct probe_request {
	const char *selector; /* as for -e */
	const char *filter;   /* or NULL */
	probe_visit_fn *visit;
	void *context;
};

/* Appends one item of a list of events, with the word `syscalls` spelled out. */
void probes_spell_out(struct buf *out, const char *item);

/* An event that cannot be counted here is no error: it becomes a missing figure. */
int probes_add(struct probes *probes, const struct probe_request *request, struct error *err);
void probes_done(struct probes *probes);
