/* recorder/commands/gate/options.h: the command line of `lrec gate`. Strings are borrowed from
 * argv. */
#pragma once
#include <wordexp.h>

#include "recorder/commands/gate/report.h"
#include "recorder/events/event_options.h"

#define RUNS_DEFAULT 10
#define RUNS_TO_SAVE 20 /* a stored baseline cannot run more later */

/* One --max-increase or --limit. Its amount is read once the event, and so the unit, is known. */
struct gate_rule {
	bool is_limit;
	char *event; /* owned; NULL for every gated figure */
	const char *amount;
};

struct gate_rules {
	struct gate_rule *items;
	size_t count, capacity;
};

enum source_choice {
	USE_ANY,
	USE_PERF,
	USE_WAIT4
};

struct gate_options {
	struct event_steps events;
	enum source_choice source;
	uint64_t runs, max_runs, warmup;
	uint64_t timeout; /* ns, or 0 */
	const char *prepare;
	bool aslr, show_output, quiet;

	const char *baseline, *save, *name, *versus;
	struct gate_rules rules;
	const char *reports[REPORT_COUNT];
	const char *explain; /* a folder, or NULL */

	char **command;
	wordexp_t versus_words; /* we_wordv is NULL without --versus */
};

/* Fills in the defaults too. Gives OPTIONS_SHOWED_HELP after --help. */
int gate_options_parse(struct gate_options *options, int argc, char **argv, struct error *err);
void gate_options_done(struct gate_options *options);

static inline bool gate_compares(const struct gate_options *options)
{
	return options->baseline || options->versus;
}

/* Reads the rule's amount, for a figure in `unit`. A bare number is in that unit. */
int rule_amount(const struct gate_rule *rule, enum figure_unit unit, struct allowance *ret,
		struct error *err);
