#include "recorder/commands/gate/gate.h"

#include <string.h>

#include "common/file.h"
#include "common/shortage.h"
#include "recorder/cli/option.h"
#include "recorder/cli/say.h"
#include "recorder/commands/gate/choose.h"
#include "recorder/commands/gate/conditions.h"
#include "recorder/commands/gate/decide.h"
#include "recorder/commands/gate/explain.h"

#define FEW_RUNS 5 /* a baseline with fewer leaves little room for a verdict */

static const int exit_statuses[VERDICT_ERROR + 1] = {
	[VERDICT_REGRESSION] = 1,
	[VERDICT_ERROR] = 2,
	[VERDICT_INCONCLUSIVE] = 3,
};

static int check_reports(const struct gate_options *options, struct error *err)
{
	for (size_t i = 0; i < REPORT_COUNT; i++)
		if (options->reports[i])
			TRY(outfile_check(options->reports[i], err));
	return 0;
}

/* A run that failed the gate must not become what later runs are held to. */
static int save(const struct gate_options *options, struct gate_result *result, struct error *err)
{
	if (result->verdict > VERDICT_PASS) {
		result_say(result, "%s is left as it was, since the gate did not pass",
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

static int run(const struct gate_options *options, struct launcher *launcher,
	       struct gate_result *result, struct error *err)
{
	AUTO(probes_done) struct probes probes = { result, options->source };
	AUTO(benchmark_done) struct benchmark stored = { 0 };

	TRY(check_reports(options, err));
	if (options->save)
		TRY(baseline_check_save(options->save, err));
	if (options->explain)
		TRY(explain_prepare(options->explain, err));
	if (options->baseline)
		TRY(baseline_load(options->baseline, options->name, &stored, err));
	TRY(choose_figures(&probes, options, options->baseline ? &stored : NULL, err));
	TRY(launcher_open(launcher, options, err));
	TRY(conditions_take(result, launcher, err));
	conditions_compare(result, &stored.conditions);
	TRY(decide(&probes, launcher, err));
	if (options->explain)
		TRY(explain(launcher, &stored, result, err));
	return result->out_of_memory ? error_no_memory(err) : shortage_check(err);
}

static bool takes_standard_output(const char *path)
{
	return path && (!strcmp(path, "-") || outfile_is_same(path, "-"));
}

static bool wants_colour(int fd)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(fd) && !(refusal && *refusal) && !(terminal && !strcmp(terminal, "dumb"));
}

/* The table gives way when a report has standard output. */
static int show_table(const struct gate_options *options, const struct gate_result *result,
		      struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	bool displaced = takes_standard_output(options->save);

	for (size_t i = 0; i < REPORT_COUNT; i++)
		displaced |= takes_standard_output(options->reports[i]);

	int fd = displaced ? STDERR_FILENO : STDOUT_FILENO;

	report_terminal(result, wants_colour(fd), &text);

	int rc = text.failed ? -ENOMEM : file_write(fd, text.data, text.size);

	return rc < 0 ? error_set(err, -rc, "cannot write the table") : 0;
}

static int write_report(enum report_kind kind, const char *path, const struct gate_result *result,
			struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };

	if (kind == REPORT_JSON)
		return json_save(path, report_json(result), err);
	(kind == REPORT_MARKDOWN ? report_markdown : report_junit)(result, &text);
	if (text.failed)
		return error_no_memory(err);
	return outfile_replace(path, 0666, text.data, text.size, err);
}

/* Reports are written after an error too, so that CI never shows an earlier job's. One that fails
 * does not stop the others. Returns whether all were written. */
static bool publish(const struct gate_options *options, const struct gate_result *result)
{
	bool wanted = result->verdict != VERDICT_ERROR &&
		      (!options->quiet || result->verdict > VERDICT_PASS);
	bool whole = true;
	struct error err = { 0 };

	if (wanted && show_table(options, result, &err) < 0) {
		say_error(&err);
		whole = false;
	}
	for (enum report_kind kind = 0; kind < REPORT_COUNT; kind++) {
		const char *path = options->reports[kind];

		if (path && write_report(kind, path, result, &err) < 0) {
			/* This may be the very fault that stopped the gate. */
			if (!result->error || strcmp(err.message, result->error->message))
				say_error(&err);
			whole = false;
		}
	}
	return whole;
}

static int gate(const struct gate_options *options, struct error *err)
{
	AUTO(result_done)
	struct gate_result result = { options->name, options->baseline, options->versus };
	struct launcher launcher = LAUNCHER_INIT;
	int rc = run(options, &launcher, &result, err);

	say_status_clear();
	launcher_done(&launcher);
	if (rc == 0 && options->save)
		rc = save(options, &result, err);
	if (rc < 0 && err->usage)
		return rc;
	if (rc < 0) {
		result.verdict = VERDICT_ERROR;
		result.error = err;
	}

	bool whole = publish(options, &result);

	struct error shortage;

	if (whole && rc == 0 && shortage_check(&shortage) < 0) {
		say_error(&shortage);
		whole = false;
	}
	if (launcher.interruption)
		return EXIT_BY_SIGNAL + launcher.interruption;
	return exit_statuses[whole || result.verdict > VERDICT_PASS ? result.verdict
								    : VERDICT_ERROR];
}

int gate_main(int argc, char **argv, struct error *err)
{
	AUTO(gate_options_done) struct gate_options options = { 0 };
	int rc = gate_options_parse(&options, argc, argv, err);

	if (rc == OPTIONS_SHOWED_HELP)
		return 0;
	if (rc < 0)
		return err->usage ? rc : exit_statuses[VERDICT_ERROR];
	say_set_level(options.quiet ? SAY_QUIET : NOTICE_NORMAL);
	return gate(&options, err);
}
