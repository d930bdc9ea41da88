/* recorder/counters/counters.h: a plan's events, open on a target, with their rings. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/counters/ring.h"
#include "recorder/counters/sources.h"
#include "recorder/counters/totals.h"
#include "recorder/events/plan.h"
#include "recorder/host/thread_spec.h"

struct ring_request {
	uint64_t size; /* -m, as a power of two of bytes; 0 for the default, which may shrink */
	bool wake_per_sample; /* --no-buffering; otherwise the reader wakes at half full */
	const struct thread_spec *readers; /* --threads; NULL or empty for none */
	int priority;                      /* theirs, for SCHED_FIFO, or 0 */
	bool adapts_stack_copy;            /* the caller may use counters_set_stack_copy() */
};

struct counters;

/* Opens every event and maps the rings. Fallbacks change `plan`, and each is said. Both `plan` and
 * `target` are borrowed. A refusal names the one thing that is missing, and its fix.
 * On return sideband is flowing, or will from the command's exec. Unless `start_disabled`, events
 * on a command start at its exec and those on running tasks have started; the rest wait for
 * counters_enable(). */
int counters_open(struct plan *plan, struct target *target, const struct ring_request *request,
		  bool start_disabled, struct counters **ret, struct error *err);
void counters_free(struct counters *counters); /* takes NULL */

/* The events as the file lists them (see plan_file_attr), with their ids. It parses what comes out
 * of the stages below, and the times of what is in the rings. It never changes after the open. */
const struct schema *counters_schema(const struct counters *counters);

/* Puts before `next` the stages that must come first after the rings, if any, and returns the head
 * of the chain. They rewrite ids that the schema lacks, and drop what a thread covered twice
 * repeats. The counters own them. */
struct stage *counters_link_stages(struct counters *counters, struct stage *next);

/* The time of a record that is still in a ring, or 0. Unlike the schema, this also knows the ids
 * that the stages will rewrite, such as those of a CPU that came online. */
uint64_t counters_record_time(const struct counters *counters,
			      const struct perf_event_header *record);

/* The rings, as an array that is valid until counters_refresh(). */
struct ring *counters_rings(struct counters *counters, size_t *ret_count);

/* Hands the rings to the readers of --threads. Call it between rounds, at first and after each
 * counters_refresh(). When it does so, it returns an eventfd to poll in place of the rings that now
 * have a copy. Otherwise it returns -1. */
int counters_start_readers(struct counters *counters);

/* `name` is an event's, or NULL for all but sideband. An unknown name gives -ENOENT. */
int counters_enable(struct counters *counters, const char *name, struct error *err);
int counters_disable(struct counters *counters, const char *name, struct error *err);

/* How much of each stack the first event copies. COPY_FIXED is whole for good, and closes the
 * shallow counters. A fork that is under way can miss the change, so make the same call again a
 * while later. */
enum stack_copy counters_stack_copy(const struct counters *counters);
bool counters_can_copy_less(const struct counters *counters);
void counters_set_stack_copy(struct counters *counters, enum stack_copy copy);

/* Carries that out, a little in each round. Returns whether more is left, or -errno. */
int counters_change_stack_copy(struct counters *counters, struct error *err);

/* Stops everything for good, sideband too, so that a last drain leaves the rings empty. */
void counters_stop(struct counters *counters);

/* A descriptor that is readable when counters_refresh() has work, or -1. */
int counters_fd(const struct counters *counters);

enum counters_change {
	COUNTERS_TARGET_GONE = 1, /* every task of a TARGET_TASKS has exited */
};

/* Follows the host: CPUs that came online, targets that exited, forks that overlapped the attach.
 * Call it between rounds: when counters_fd() is readable, and once a second. New rings go at the
 * array's end. Returns the changes. */
int counters_refresh(struct counters *counters, struct error *err);

/* `index` is the plan's, so the tracking event has totals too. */
int counters_read(struct counters *counters, size_t index, struct event_totals *ret,
		  struct error *err);

/* For a kernel whose totals lack the loss, once, after the last round: adds to `sum` what no LOST
 * record has told. Returns whether, with that, LOST records account for all loss. */
bool counters_untold_loss(struct counters *counters, uint64_t *sum);

/* Whether the stream has missed some sideband since the last call, so that what is known of the
 * tasks may be stale. Call it after each round. Gives 0, 1 or -errno. */
int counters_missed_sideband(struct counters *counters, struct error *err);
