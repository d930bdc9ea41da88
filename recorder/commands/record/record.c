#include "recorder/commands/record/record.h"

#include <string.h>

#include "common/shortage.h"
#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/commands/record/closing.h"
#include "recorder/commands/record/summary.h"
#include "recorder/engine/capture.h"
#include "recorder/options/record_options.h"

#define STATUS_AFTER (2 * NS_PER_SEC)

static bool on_tick(uint64_t elapsed_ns)
{
	say_tend();
	return elapsed_ns >= STATUS_AFTER && say_status_wanted();
}

static void show_status(const struct figures *figures)
{
	say_status("%s, %s samples, %s, %s lost", format_duration(figures->duration_ns).text,
		   format_count(figures_samples(figures)).text,
		   format_size(figures->output.bytes).text, format_count(figures->lost).text);
}

static void show_backlog(uint64_t bytes)
{
	say_status("finishing: %s left to write", format_size(bytes).text);
}

static int as_a_shell_shows(int status)
{
	return status >= EXIT_BY_SIGNAL ? 128 + status - EXIT_BY_SIGNAL : status;
}

static int report(const char *summary, const struct capture_result *result, struct error *err)
{
	int status = capture_exit_status(result), killer = status - EXIT_BY_SIGNAL;

	if (killer > 0 && !result->outcome.signal)
		notice("%s was killed by signal %d (%s)", result->command.name, killer,
		       strsignal(killer));
	if (!result->figures.events)
		return 0;
	closing_report(&result->figures);
	if (!summary)
		return 0;
	/* A FIFO waits for its reader. */
	signals_allow_death(result->signals, outfile_is_stream(summary));
	return summary_write(summary, &result->figures, as_a_shell_shows(status),
			     &result->outcome.failure, err);
}

static void conclude(const struct capture_settings *settings, struct capture_result *result)
{
	struct error err;

	if (report(settings->capture.summary, result, &err) < 0)
		outcome_fail(&result->outcome, &err);
	/* The samples are all there, so it does not fail the recording. */
	if (!result->outcome.failure.code && shortage_check(&err) < 0)
		say_error(&err);
	if (say_tend())
		signals_allow_death(result->signals, true);
	/* After a signal, nothing waits long for a reader of messages. */
	if (!result->outcome.signal || !say_tend())
		say_catch_up();
}

/* Returns `status`. */
static int fail_to_start(const struct record_options *options, int status,
			 const struct error *failure)
{
	const char *summary = options->settings.capture.summary;
	struct error err;

	if (!summary || options->general.dry_run ||
	    outfile_is_same(summary, options->settings.output.path ?: "perf.data"))
		return status;
	/* The summary may be what stopped the start. */
	if (summary_of_failed_start(summary, as_a_shell_shows(status), failure, &err) < 0 &&
	    strcmp(err.message, failure->message) != 0)
		say_error(&err);
	return status;
}

static int record(const struct record_options *options, struct error *err)
{
	static const struct capture_observer observer = { say_never_wait, on_tick, show_status,
							  show_backlog };
	const struct capture_settings *settings = &options->settings;

	if (settings->capture.summary && !options->general.dry_run)
		summary_withdraw(settings->capture.summary);

	AUTO(capture_result_done) struct capture_result result;

	if (options->general.dry_run)
		capture_rehearse(settings, REHEARSE_SETTINGS, &result);
	else
		capture_run(settings, &observer, &result);
	if (result.began)
		conclude(settings, &result);
	*err = result.outcome.failure;

	int status = capture_exit_status(&result);

	return result.began ? status : fail_to_start(options, status, err);
}

int record_main(int argc, char **argv, struct error *err)
{
	AUTO(record_options_done) struct record_options options = { 0 };
	int first;

	say_hold();

	int rc = record_options_parse(&options, argc, argv, &first, err);

	if (rc == OPTIONS_SHOWED_HELP)
		return 0;
	if (rc == 0 && options.general.version)
		return version_print();
	if (rc < 0 || record_options_settle(&options, argv, first, err) < 0)
		return fail_to_start(&options, err->usage ? EXIT_USAGE : EXIT_FAILED, err);
	return record(&options, err);
}
