/* recorder/profile/profile.h: the distinct stacks of some captures, and what each weighs.
 * gather.h fills it, and every output only reads it. Set `labels`, and zero the rest. */
#pragma once
#include "recorder/profile/labels.h"

#define STACK_DEPTH_MAX 8192 /* no record holds more */

enum grouping {
	BY_SYMBOL,
	BY_LINE,
	BY_FILE,
	BY_PROCESS,
	BY_THREAD,
	BY_COMM,
	BY_CPU,
	BY_CGROUP,
	BY_CONTAINER,
	BY_POD,
	BY_HOST,
	BY_COUNT
};

extern const char *const grouping_names[BY_COUNT];

enum task_state {
	STATE_RUNNING,
	STATE_BLOCKED,
	STATE_RUNNABLE, /* but without a CPU */
	STATE_COUNT
};

extern const char *const state_names[STATE_COUNT];
extern const char *const state_frames[STATE_COUNT]; /* on top of a wait, in the exports */

/* All from `comm` on identifies the stack. That, its group and its frames are labels. */
struct stack {
	uint64_t weight, samples;
	uint32_t comm;
	uint32_t group; /* its row, if the profile is by neither symbol nor file */
	uint32_t tags;  /* see profile_add_tags(), or 0 */
	enum task_state state;
	uint32_t depth;
	uint32_t frames[]; /* the leaf first; there is at least one */
};

/* One sample, or several of one stack, for the views that go by time. */
struct timed_sample {
	uint64_t time, weight;
	const struct stack *stack; /* one of its event's */
	uint32_t thread;           /* a label, or 0 if threads are not kept apart */
};

struct sample_history {
	struct timed_sample *items; /* in no order */
	size_t count, capacity;
};

/* Its samples in memory of their own, for the caller to sort and free; or NULL. */
struct timed_sample *history_copy(const struct sample_history *history);

struct profile_event {
	char *name;
	bool in_ns;       /* its weights are time */
	bool has_waits;   /* and some or all of that is off the CPU, where samples are sums */
	bool is_wall;     /* the rest is on it */
	unsigned states;  /* a bit for each that it records */
	bool asks_chains; /* as -g does */
	bool has_chains;  /* some sample has a caller */
	uint64_t weight, samples;
	uint64_t whole_weight; /* before narrow.h, or 0 */
	struct hashmap stacks;
	struct sample_history history; /* empty unless it is asked for */
};

/* What a sample's stack lacks, for a reason that its user can remove. See advice.h. */
enum flaw {
	FLAW_FRAME_POINTERS,
	FLAW_JAVA_FRAMES,
	FLAW_JAVA_NAMES,
	FLAW_NODE_FRAMES,
	FLAW_NODE_NAMES,
	FLAW_PYTHON_NAMES,
	FLAW_REUSED_ADDRESS,
	FLAW_COUNT
};

struct flaws {
	uint64_t judged; /* samples */
	uint64_t samples[FLAW_COUNT];
	const char *file;   /* where chains end for want of frame pointers */
	uint64_t file_lead; /* over all other files */
};

struct profile {
	struct labels *labels; /* borrowed */
	struct profile_event **events;
	size_t event_count, event_capacity;

	bool compact; /* some capture is, so no count of samples is the number taken */
	uint64_t lost, throttles, malformed;
	uint64_t seen;                     /* samples, before any filter */
	uint64_t first_seen, last_seen;    /* their times */
	uint64_t first_time, last_time;    /* of those that count, or 0 */
	uint64_t first_wall, last_wall;    /* the same on the wall clock, or 0 */
	uint64_t history_from, history_to; /* over all events, or 0 */
	bool history_is_wall;
	uint64_t unnamed_owners; /* samples of a cgroup or pod that has no name */
	size_t files_read, files_skipped, files_bad;

	uint32_t *tags; /* each set is a count and then its labels */
	size_t tag_count, tag_capacity;
	struct hashmap tag_sets;

	struct flaws flaws;
	struct buf warnings; /* strings, one after another */
};

#define stacks_for_each(stack, event)                    \
	hashmap_for_each(stack##_slot, &(event)->stacks) \
		for (const struct stack *stack = stack##_slot->value; stack; stack = NULL)

struct profile_event *profile_find_event(const struct profile *profile, const char *name);

/* Finds or adds. Gives NULL without memory. */
struct profile_event *profile_add_event(struct profile *profile, const char *name);

/* Adds the stack's weight and samples. It is copied if it is new. Returns 0 or -ENOMEM. */
int profile_count(struct profile_event *event, const struct stack *stack);

/* The same, and it joins the event's history. */
int profile_count_at(struct profile_event *event, const struct stack *stack, uint64_t time,
		     uint32_t thread);

/* Fills `ret`, which starts as a copy of `stack` and has room for any depth. False leaves it out.
 */
typedef bool stack_edit_fn(void *context, const struct stack *stack, struct stack *ret);

/* Adds the stacks of one event to another, each as `edit` makes it, with their history. A NULL
 * `edit` changes nothing. Returns 0 or -ENOMEM. */
int profile_copy(struct profile_event *to, const struct profile_event *from, stack_edit_fn *edit,
		 void *context);

/* The same, in place. */
int profile_rewrite(struct profile_event *event, stack_edit_fn *edit, void *context);

/* An event of the same kind with no samples. It borrows the name. */
struct profile_event profile_event_like(const struct profile_event *event);

/* Finds or adds a set of labels, each a key with its value for a detail, and gives the index in
 * `tags` of the first. Their count is before it. Returns 0 or -ENOMEM. */
int profile_add_tags(struct profile *profile, const struct buf *labels, uint32_t *ret);

/* Frees its stacks. */
void profile_event_done(struct profile_event *event);

/* Room for a stack of any depth, zeroed, or NULL. */
struct stack *stack_new(void);
void stack_copy(struct stack *to, const struct stack *from);

/* Adds a warning, unless it is there already. */
void profile_warn(struct profile *profile, const char *format, ...) PRINTF(2, 3);

/* The warning after `previous`, or the first for NULL. */
const char *profile_next_warning(const struct profile *profile, const char *previous);

void profile_done(struct profile *profile);

static inline const char *profile_sample_word(const struct profile *profile)
{
	return profile->compact ? "folded sample" : "sample";
}

static inline double percent_of(double part, uint64_t whole)
{
	return whole ? 100 * part / (double)whole : 0;
}
