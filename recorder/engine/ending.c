/* recorder/engine/ending.c: from the decision to stop to a finished file, with every wait bounded
 * once a signal has come. */
#include "common/notice.h"
#include "common/units.h"
#include "recorder/engine/session.h"

#define HOOK_GRACE (30 * NS_PER_SEC) /* unless a signal has come */

/* A LOST record needs room in the ring, so loss at the very end shows only in the totals. */
static int write_losses(struct session *session, struct error *err)
{
	const struct schema *schema = counters_schema(session->counters);
	AUTO(buf_done) struct buf records = { 0 };

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];
		struct event_totals totals;

		TRY(counters_read(session->counters, i, &totals, err));
		if (totals.lost <= session->losses_written[i] || !event->id_count)
			continue;

		struct lost_samples_record record = { { PERF_RECORD_LOST_SAMPLES },
						      totals.lost - session->losses_written[i] };

		record_add(&records, event, &record, sizeof(record), NULL,
			   &(struct record_origin){ .id = event->ids[0] });
		session->losses_written[i] = totals.lost;
	}
	if (records.failed)
		return error_no_memory(err);
	return stage_records(output_stage(session->output), records.data, records.size, err);
}

int session_close_file(struct session *session, struct error *err)
{
	sideband_features(session->sideband, output_features(session->output));
	return write_losses(session, err);
}

bool session_wait(struct session *session, uint64_t deadline, uint64_t signal_grace)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);
	struct error err;

	if (session->signal)
		deadline = MIN(deadline, session->signalled_ns + signal_grace);
	if (now >= deadline)
		return false;
	if (loop_wait(session->loop, deadline == NEVER ? LOOP_FOREVER : deadline - now, &err) == 0)
		return true;
	session_fail(session, &err);
	return false;
}

static int give_up(struct session *session, struct error *err)
{
	const struct output_options *options = &session->options->output;
	int rc = error_plain(
		err, ETIMEDOUT,
		"gave up on %s: it has not taken the last of the data %s after the signal",
		options->path, format_duration(OUTPUT_GRACE).text);

	session->stalled = true;
	if (!options->pipe)
		error_hint(err, "the file holds what its last checkpoint does");
	return rc;
}

static int settle_output(struct session *session, struct error *err)
{
	for (;;) {
		TRY(output_tend(session->output, err));
		if (output_is_settled(session->output))
			return 0;
		if (!session_wait(session, NEVER, OUTPUT_GRACE))
			return give_up(session, err);
	}
}

/* The rings hold a bounded amount, so the last round has no budget. */
static int hand_on_the_rest(struct session *session, struct error *err)
{
	TRY(session_drain(session, UINT64_MAX, err));
	TRY(stage_flush(session->drain.first, err));
	return session_close_file(session, err);
}

int session_check_file_limit(struct session *session, struct error *err)
{
	if (writer_fullness(output_writer(session->output)) != WRITER_AT_FILE_LIMIT)
		return 0;

	int rc = error_set(err, EFBIG, "cannot write more to %s", session->options->output.path);

	error_hint(err, "raise 'ulimit -f', or stay under it with --switch-output or --max-size");
	return rc;
}

static void salvage(struct session *session)
{
	while (output_is_writing(session->output))
		if (!session_wait(session, NEVER, OUTPUT_GRACE)) {
			session->stalled = true;
			return;
		}
	session->file_is_valid = output_salvage(session->output);
	if (!session->file_is_valid)
		return;
	if (session->failure.code != EMSGSIZE) {
		error_hint(&session->failure, "the file is valid, and holds what fitted");
		return;
	}
	/* Reaching --max-size is no failure, by whichever way. */
	session->failure.code = 0;
	if (session->ending == ENDING_FAILURE)
		session->ending = ENDING_MAX_SIZE;
}

static void finish_output(struct session *session)
{
	struct error err;

	if (hand_on_the_rest(session, &err) < 0 || session_check_file_limit(session, &err) < 0)
		session_fail(session, &err);
	if (settle_output(session, &err) == 0 && output_finish(session->output, &err) == 0 &&
	    settle_output(session, &err) == 0) {
		session->file_is_valid = true;
		return;
	}
	session_fail(session, &err);
	if (!session->stalled)
		salvage(session);
}

static void wait_for_command(struct session *session)
{
	struct command *command = &session->command;

	while (command_is_running(command) && !command_reap(command) &&
	       session_wait(session, session->stopped_ns + COMMAND_GRACE, COMMAND_GRACE))
		;
	if (command_is_running(command))
		notice("%s (pid %d) is still running %s after SIGTERM; leaving it", command->name,
		       command->pid,
		       format_duration(clock_ns(CLOCK_MONOTONIC) - session->stopped_ns).text);
}

static void wait_for_hooks(struct session *session)
{
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + HOOK_GRACE;

	while (hooks_busy(&session->hooks) && session_wait(session, deadline, OUTPUT_GRACE))
		;
	hooks_abandon(&session->hooks);
}

void session_end(struct session *session)
{
	counters_stop(session->counters);
	session->stopped_ns = clock_ns(CLOCK_MONOTONIC);
	service_stopping(&session->service);
	command_terminate(&session->command);
	finish_output(session);
	wait_for_command(session);
	wait_for_hooks(session);
	/* The summary may be bound for the same disk. */
	if (session->stalled)
		signals_set_deadline(NS_PER_SEC / 2);
}
