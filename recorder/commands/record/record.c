#include "recorder/commands/record/record.h"

#include <string.h>
#include <sys/wait.h>

#include "common/shortage.h"
#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/commands/record/closing.h"
#include "recorder/commands/record/summary.h"
#include "recorder/engine/session.h"

/* The signal that lrec should end by, or 0. */
static int fatal_signal(const struct session *session)
{
	int status = session->command.status;

	if (session->failure.code)
		return 0;
	if (session->signal)
		return session->signal;
	return session->ending == ENDING_COMMAND && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static int exit_status(const struct session *session)
{
	if (session->failure.code)
		return EXIT_FAILED;
	if (fatal_signal(session))
		return EXIT_BY_SIGNAL + fatal_signal(session);
	return session->ending == ENDING_COMMAND ? command_exit_status(&session->command) : 0;
}

static void check_loss(struct session *session, const struct figures *figures)
{
	struct error err;

	if (!session->options->capture.fail_on_loss || !figures->lost)
		return;
	error_fill(&err, ENOBUFS, false, "--fail-on-loss: %s records were lost",
		   format_count(figures->lost).text);
	session_fail(session, &err);
}

/* The samples are all there, so it does not fail the recording. */
static void warn_of_shortage(const struct session *session)
{
	struct error shortage;

	if (!session->failure.code && shortage_check(&shortage) < 0)
		say_error(&shortage);
}

static int report(struct session *session, struct error *err)
{
	AUTO(figures_done) struct figures figures = { 0 };
	const char *summary = session->options->capture.summary;

	if (!session->signal && fatal_signal(session))
		notice("%s was killed by signal %d (%s)", session->command.name,
		       fatal_signal(session), strsignal(fatal_signal(session)));
	TRY(session_figures(session, &figures, err));
	check_loss(session, &figures);
	closing_report(&figures, session->sideband, session->stacks);
	if (session->metrics && !session->stalled && !metrics_finish(session->metrics, &figures)) {
		notice("--metrics: the last update is stuck, and is left behind");
		session->stalled = true;
	}
	if (!summary)
		return 0;

	int status = exit_status(session);

	/* A FIFO waits for its reader. */
	signals_allow_death(&session->signals, outfile_is_stream(summary));
	return summary_write(summary, &figures, session->sideband, session->stacks,
			     status >= EXIT_BY_SIGNAL ? 128 + status - EXIT_BY_SIGNAL : status,
			     &session->failure, err);
}

static int record(struct session *session, const struct record_options *options, struct error *err)
{
	TRY(session_open(session, options, err));
	if (options->general.dry_run)
		return 0;

	int rc = session_start(session, err);

	if (rc < 0 && session->signal)
		return EXIT_BY_SIGNAL + session->signal;
	if (rc < 0)
		return session->command.ended ? command_exit_status(&session->command) : rc;
	say_never_wait();
	session_run(session);
	session_end(session);
	if (report(session, err) < 0)
		session_fail(session, err);
	warn_of_shortage(session);
	if (say_tend())
		signals_allow_death(&session->signals, true);
	/* After a signal, nothing waits long for a reader of messages. */
	if (!session->signal || !say_tend())
		say_catch_up();
	*err = session->failure;
	return exit_status(session);
}

int record_main(int argc, char **argv, struct error *err)
{
	/* Static, so that what a stalled write still uses stays reachable until the exit. */
	static struct session session;
	AUTO(record_options_done) struct record_options options = { 0 };
	int first;

	say_hold();

	int rc = record_options_parse(&options, argc, argv, &first, err);

	if (rc)
		return rc == OPTIONS_SHOWED_HELP ? 0 : rc;
	if (options.general.version)
		return version_print();
	TRY(record_options_settle(&options, argv, first, err));
	rc = record(&session, &options, err);
	session_close(&session);
	return rc;
}
