/* recorder/commands/gate/result.h: all that a gate found, as plain data for the reports to render.
 * It owns its strings, but for those marked as borrowed. */
#pragma once
#include "common/buf.h"
#include "common/error.h"
#include "recorder/commands/gate/growth.h"
#include "recorder/commands/gate/statistics.h"

enum figure_source {
	SOURCE_PERF,
	SOURCE_WAIT4,
	SOURCE_CLOCK,
	SOURCE_VALGRIND,
	SOURCE_COUNT
};

enum figure_unit {
	UNIT_EVENTS,
	UNIT_NS,
	UNIT_BYTES,
	UNIT_COUNT
};

extern const char *const source_names[SOURCE_COUNT];
extern const char *const unit_names[UNIT_COUNT];
extern const char *const verdict_names[VERDICT_ERROR + 1];

struct allowance {
	bool given, percent;
	double amount;
};

/* One measured quantity: an event's total, a time, or the peak RSS. */
struct figure {
	char *name;     /* as shown: faults:u */
	char *event;    /* its usual name, with no modifiers: page-faults */
	char *selector; /* the -e that it came from */
	char *filter;   /* or NULL */
	char *levels;   /* user, user+kernel, ... */
	enum figure_source source;
	enum figure_unit unit;
	bool noisy;
	bool cpu_work; /* it rises when the program computes more */
	char *missing; /* why it could not be measured, or NULL */

	bool named;    /* in -e or --max-increase */
	bool required; /* the gate fails without it */
	struct allowance increase;
	bool limited;
	uint64_t limit; /* for every run */

	struct series base, now; /* `base` is empty when there is nothing to compare with */
	struct change change;
	size_t runs_over_limit;
	enum gate_verdict verdict;

	/* From --explain, or empty. */
	struct function_costs costs;      /* for a baseline, or in one */
	struct function_costs base_costs; /* from the baseline that it is compared with */
	struct growth *growth;
};

struct figure_list {
	struct figure *items;
	size_t count, capacity;
};

#define figures_for_each(figure, figures)                              \
	for (__typeof__(*(figures)->items) *figure = (figures)->items; \
	     figure && figure < (figures)->items + (figures)->count; figure++)

enum condition {
	CONDITION_COMMAND,
	CONDITION_PREPARE,
	CONDITION_WARMUP,
	CONDITION_ASLR,
	CONDITION_CPU,
	CONDITION_KERNEL,
	CONDITION_HUGE_PAGES,
	CONDITION_VARIABLES,
	CONDITION_REGION,
	CONDITION_VALGRIND,
	CONDITION_VALGRIND_TOOL,
	CONDITION_PINNED,
	CONDITION_COUNT
};

/* What a measurement was taken under. A value is NULL if it is not known. */
struct conditions {
	char *values[CONDITION_COUNT];
};

struct note {
	bool warning;
	char *text;
};

/* Of one benchmark. */
struct gate_result {
	const char *name;     /* borrowed */
	const char *baseline; /* the file, or NULL; borrowed */
	const char *versus;   /* the other command, or NULL; borrowed */
	const char *saved;    /* the file, once it is written; borrowed */
	bool is_new;          /* what its suite is compared with does not have it */
	struct conditions conditions;
	struct figure_list figures;
	size_t runs;
	double risk; /* of each end of each interval */
	struct note *notes;
	size_t note_count, note_capacity;
	bool out_of_memory; /* a note was lost */
	enum gate_verdict verdict;
	struct error error; /* with VERDICT_ERROR */
};

/* Of the whole gate. Without a suite it has one result. */
struct gate_outcome {
	const char *suite, *baseline, *versus; /* each may be NULL; borrowed */
	struct gate_result *results;
	size_t count;
	json_t *vanished;   /* the names that only the baseline or the old build has, or NULL */
	struct error error; /* what stopped the gate before any run, if its code is set */
};

#define results_for_each(result, outcome)                     \
	for (struct gate_result *result = (outcome)->results; \
	     result && result < (outcome)->results + (outcome)->count; result++)

void figure_done(struct figure *figure);

/* Whether both are of one event with one filter, whatever their levels and sources. */
bool figure_same_event(const struct figure *a, const struct figure *b);

static inline bool figure_is_compared(const struct figure *figure)
{
	return !figure->missing && figure->base.count;
}

static inline bool figure_is_gated(const struct figure *figure)
{
	return figure_is_compared(figure) && figure->increase.given;
}

/* Whether it has a threshold or a limit. */
static inline bool figure_is_checked(const struct figure *figure)
{
	return figure_is_gated(figure) || (!figure->missing && figure->limited);
}

/* Moves `figure` to the end of the list, and leaves it zeroed. */
int figure_list_append(struct figure_list *figures, struct figure *figure, struct error *err);
void figure_list_done(struct figure_list *figures);

/* Adds a line to every report, unless it is there already. */
void result_note(struct gate_result *result, bool warning, const char *format, ...) PRINTF(3, 4);
#define result_say(result, ...) result_note(result, false, __VA_ARGS__)
#define result_warn(result, ...) result_note(result, true, __VA_ARGS__)

void conditions_done(struct conditions *conditions);
void result_fail(struct gate_result *result, const struct error *why);

/* The worst of all. */
enum gate_verdict outcome_verdict(const struct gate_outcome *outcome);

/* What left the gate with no table to show, or NULL. */
const struct error *outcome_failure(const struct gate_outcome *outcome);
void outcome_done(struct gate_outcome *outcome);
