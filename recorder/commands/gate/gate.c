#include "recorder/commands/gate/gate.h"

#include "common/shortage.h"
#include "recorder/cli/option.h"
#include "recorder/cli/say.h"
#include "recorder/commands/gate/choose.h"
#include "recorder/commands/gate/conditions.h"
#include "recorder/commands/gate/decide.h"
#include "recorder/commands/gate/explain.h"
#include "recorder/commands/gate/lineup.h"
#include "recorder/commands/gate/publish.h"

#define FEW_RUNS 5 /* a baseline with fewer leaves little room for a verdict */

static const int exit_statuses[VERDICT_ERROR + 1] = {
	[VERDICT_REGRESSION] = 1,
	[VERDICT_ERROR] = 2,
	[VERDICT_INCONCLUSIVE] = 3,
};

static int check_outputs(const struct gate_options *options, struct error *err)
{
	TRY(publish_check(options, err));
	if (options->save)
		TRY(baseline_check_save(options->save, err));
	return options->explain ? explain_prepare(options->explain, err) : 0;
}

static int measure(const struct gate_options *options, struct launcher *launcher,
		   struct gate_result *result, struct error *err)
{
	AUTO(probes_done) struct probes probes = { result };
	AUTO(benchmark_done) struct benchmark stored = { 0 };
	AUTO(valgrind_done) struct valgrind counter = { 0 };
	struct valgrind *valgrind = NULL;

	TRY(launcher_check(launcher, err));
	if (options->baseline) {
		TRY(baseline_load(options->baseline, options->name, &stored, err));
		TRY(conditions_check_region(options, &stored.conditions, err));
	}
	TRY(choose_figures(&probes, options, options->baseline ? &stored : NULL, err));
	figures_for_each(figure, &result->figures)
		if (figure->source == SOURCE_VALGRIND)
			valgrind = &counter;
	if (valgrind)
		TRY(valgrind_open(valgrind, options, &stored.conditions, result, err));
	TRY(launcher_begin(launcher, options, probes.source == USE_VALGRIND, err));
	TRY(conditions_take(result, launcher, err));

	int rc = decide(&probes, valgrind, launcher, err);

	conditions_compare(result, &stored.conditions);
	return rc == 0 && options->explain ? explain_take(launcher, valgrind, result, err) : rc;
}

/* A run that failed the gate must not become what later runs are held to. */
static int save(const struct gate_options *options, struct gate_result *result, struct error *err)
{
	if (result->verdict > VERDICT_PASS) {
		result_say(result,
			   options->suite ? "it is not saved in %s, since it did not pass"
					  : "%s is left as it was, since the gate did not pass",
			   options->save);
		return 0;
	}
	if (result->runs < FEW_RUNS)
		result_warn(result,
			    "a baseline of under %d runs may be too short to decide against",
			    FEW_RUNS);
	TRY(baseline_save(options->save, result, err));
	result->saved = options->save;
	return 0;
}

/* This waits until all have been measured, since explaining gives up lrec's privileges. */
static int conclude(const struct gate_options *options, struct gate_result *result,
		    struct error *err)
{
	if (options->explain)
		explain_read(options, result);
	TRY(result->out_of_memory ? error_no_memory(err) : shortage_check(err));
	return options->save ? save(options, result, err) : 0;
}

/* One benchmark's failure is its own. Returns the signal that ended the gate, or 0. */
static int run_all(const struct lineup *lineup, struct gate_outcome *outcome)
{
	struct launcher launcher = LAUNCHER_INIT;
	struct error why = { 0 };

	for (size_t i = 0; i < outcome->count; i++) {
		if (measure(lineup->options[i], &launcher, &outcome->results[i], &why) == 0)
			continue;
		if (outcome->suite && why.usage)
			lineup_blame(lineup, i, &why);
		result_fail(&outcome->results[i], &why);
	}
	say_status_clear();
	launcher_done(&launcher);
	for (size_t i = 0; i < outcome->count; i++)
		if (outcome->results[i].verdict != VERDICT_ERROR &&
		    conclude(lineup->options[i], &outcome->results[i], &why) < 0)
			result_fail(&outcome->results[i], &why);
	return launcher.interruption;
}

static int gate(const struct gate_options *options, int argc, char **argv, struct error *err)
{
	AUTO(lineup_done) struct lineup lineup = { 0 };
	AUTO(outcome_done)
	struct gate_outcome outcome = { options->suite, options->baseline, options->versus };
	struct error why = { 0 };
	int interruption = 0;

	if (lineup_make(&lineup, options, argc, argv, &outcome, &why) < 0 ||
	    check_outputs(options, &why) < 0) {
		outcome.error = why;
		results_for_each(result, &outcome)
			result_fail(result, &why);
	} else {
		interruption = run_all(&lineup, &outcome);
	}

	const struct error *failure = outcome_failure(&outcome);
	enum gate_verdict verdict = outcome_verdict(&outcome);

	if (failure)
		*err = *failure;
	if (failure && failure->usage)
		return -failure->code;
	/* With no memory even for its one result, there is nothing to report. */
	if (!outcome.suite && !outcome.count) {
		publish_mistake(options, err);
		return exit_statuses[VERDICT_ERROR];
	}

	bool whole = publish(options, &outcome);

	if (whole && !failure && shortage_check(&why) < 0) {
		say_error(&why);
		whole = false;
	}
	if (interruption)
		return EXIT_BY_SIGNAL + interruption;
	return exit_statuses[whole || verdict > VERDICT_PASS ? verdict : VERDICT_ERROR];
}

int gate_main(int argc, char **argv, struct error *err)
{
	AUTO(gate_options_done) struct gate_options options = { 0 };
	int rc = gate_options_parse(&options, argc, argv, err);

	if (rc == OPTIONS_SHOWED_HELP)
		return 0;
	if (rc == 0) {
		say_set_level(options.quiet ? SAY_QUIET : NOTICE_NORMAL);
		rc = gate(&options, argc, argv, err);
	}
	if (rc >= 0)
		return rc;
	publish_mistake(&options, err);
	return err->usage ? rc : exit_statuses[VERDICT_ERROR];
}
