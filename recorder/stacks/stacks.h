/* recorder/stacks/stacks.h: what becomes of a live capture's user stacks, as the capture loop sees
 * it: they are unwound, trimmed, or left alone. The main thread makes every call. */
#pragma once
#include "common/error.h"
#include "common/json.h"
#include "common/stage.h"
#include "recorder/events/plan.h"
#include "recorder/tasks/task_table.h"

/* Zeroed means nothing was given. */
struct stacks_options {
	bool no_trim;
	size_t workers; /* as in struct unwind_setup */
};

/* Everything here is borrowed until stacks_free(). */
struct stacks_setup {
	const struct stacks_options *options;
	const struct plan *plan;
	const struct schema *schema;              /* of the records in the rings */
	const char *cache_folder;                 /* for debug files; NULL is ~/.debug */
	uint64_t ring_bytes;                      /* of all rings together */
	bool (*rings_are_filling)(void *context); /* unwinding then gives way */
	void *context;
	size_t ring_count;
	bool may_be_shallow; /* as in struct sample_unwinder */

	/* As in struct drain. */
	const struct iovec *lent;
	uint64_t *spared;
};

struct stacks;

int stacks_new(const struct stacks_setup *setup, struct stacks **ret, struct error *err);
void stacks_free(struct stacks *stacks); /* takes NULL */

/* The events as the file shows them, which parses the records that come out. */
const struct schema *stacks_schema(const struct stacks *stacks);

/* Each puts its stage, if any event needs it, before `next`, and returns the first of the two. */
struct stage *stacks_link_unwinder(struct stacks *stacks, struct stage *next);
struct stage *stacks_link_trimmer(struct stacks *stacks, struct stage *next);

/* The same for the stage that finds what to advise, before `*first`. That must lead to the stage
 * that keeps `tasks`, and hold no round back. */
int stacks_link_adviser(struct stacks *stacks, const struct task_table *tasks, struct stage **first,
			struct error *err);

/* Takes the scan of running tasks, before the first drain. NULL if nothing is unwound. */
struct stage *stacks_preloader(struct stacks *stacks);

bool stacks_are_unwound(const struct stacks *stacks);

/* Whether the next round's records should stay in the rings until it has ended. */
bool stacks_borrow(const struct stacks *stacks);

/* Only if they are unwound: a descriptor that is readable when another round would get samples on.
 */
int stacks_fd(const struct stacks *stacks);

/* The tracking event has lost records. */
void stacks_lost(struct stacks *stacks);

/* Hands on the samples up to the last round's horizon, before a file ends. One whose code is slow
 * to be read stays, and goes into the next file. */
int stacks_catch_up(struct stacks *stacks, struct error *err);

/* Says in the file's VERSION what was done to the stacks. */
void stacks_mark_version(const struct stacks *stacks, struct features *features);

/* Says its lines of the closing report, and gives the summary's "stacks" object. */
void stacks_report(const struct stacks *stacks);
json_t *stacks_summary(const struct stacks *stacks);
