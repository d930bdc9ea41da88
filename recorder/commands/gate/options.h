/* recorder/commands/gate/options.h: the settings of `lrec gate`, from its command line or from a
 * suite, whose keys are the same options. Strings are borrowed. */
#pragma once
#include <wordexp.h>

#include "recorder/commands/gate/report.h"
#include "recorder/events/event_options.h"

#define DEFAULT_NAME "default"
#define RUNS_DEFAULT 10
#define RUNS_TO_SAVE 20 /* a stored baseline cannot run more later */

/* One --max-increase or --limit. Its amount is read once the event, and so the unit, is known. */
struct gate_rule {
	bool is_limit;
	char *event; /* owned; NULL for every gated figure */
	const char *amount;
	bool inherited;
};

struct gate_rules {
	struct gate_rule *items;
	size_t count, capacity;
};

struct gate_events {
	struct event_steps steps;
	bool inherited;
};

struct gate_texts {
	const char **items;
	size_t count, capacity;
};

struct expected_statuses {
	const char *text; /* NULL if only 0 is */
	bool has[UINT8_MAX + 1];
};

enum source_choice {
	USE_ANY,
	USE_PERF,
	USE_WAIT4,
	USE_VALGRIND
};

enum side {
	SIDE_NOW,
	SIDE_BASE, /* that of --versus */
	SIDE_COUNT
};

struct gate_command {
	char **argv;           /* NULL for a side that is not run */
	const char *directory; /* or NULL */
	wordexp_t words;       /* holds argv, if that was split from text */
};

struct gate_options {
	struct gate_command commands[SIDE_COUNT];
	struct gate_texts variables; /* NAME=VALUE, or NAME */
	const char *setup, *prepare;
	struct expected_statuses expected;
	bool clear_env, aslr;

	struct gate_events events;
	enum source_choice source;
	uint64_t runs, max_runs, warmup;
	uint64_t timeout;   /* ns, or 0 */
	const char *region; /* a function, or NULL */
	bool markers;

	const char *baseline, *save, *name, *versus;
	struct gate_rules rules;
	const char *suite;
	struct gate_texts only;

	const char *reports[REPORT_COUNT];
	const char *explain; /* a folder, or NULL */
	bool show_output, quiet;
};

#define GATE_OPTIONS_INIT   \
	{                   \
		.warmup = 1 \
	}

/* Reads and checks the command line, and without --suite settles it. Gives OPTIONS_SHOWED_HELP
 * after --help. After a mistake, the names of the files are still there. */
int gate_options_parse(struct gate_options *options, int argc, char **argv, struct error *err);
void gate_options_done(struct gate_options *options);

/* A benchmark of a suite takes its settings in layers. After this call, a new list of events
 * replaces the one so far, and a new rule replaces that for the same event. */
void gate_options_inherit(struct gate_options *options);

/* The same parse again, as a layer. */
int gate_options_overlay(struct gate_options *options, int argc, char **argv, struct error *err);

enum setting_kind {
	SETTING_UNKNOWN,
	SETTING_ONE,
	SETTING_MANY,
	SETTING_OF_WHOLE_GATE
};

/* What the long option `name` is to one benchmark. Names that it can set are offered to `nearest`.
 */
struct nearest;
enum setting_kind gate_setting_kind(const char *name, struct nearest *nearest);

/* As --NAME=VALUE, for a setting of one benchmark. A flag takes true or false. */
int gate_options_set(struct gate_options *options, const char *name, const char *value,
		     struct error *err);

/* Fills in the defaults that depend on other settings, and refuses those that conflict. */
int gate_options_settle(struct gate_options *options, struct error *err);

static inline bool gate_compares(const struct gate_options *options)
{
	return options->baseline || options->versus;
}

static inline bool gate_has_region(const struct gate_options *options)
{
	return options->region || options->markers;
}

/* Reads the rule's amount, for a figure in `unit`. A bare number is in that unit. */
int rule_amount(const struct gate_rule *rule, enum figure_unit unit, struct allowance *ret,
		struct error *err);
