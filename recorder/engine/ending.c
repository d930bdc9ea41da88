#include "recorder/engine/ending.h"

#include "common/notice.h"
#include "common/units.h"

#define HOOK_GRACE (30 * NS_PER_SEC) /* unless a signal has come */

static int give_up(struct requests *requests, struct error *err)
{
	const struct output_options *options = &requests->pipeline->settings->output;
	int rc = error_plain(
		err, ETIMEDOUT,
		"gave up on %s: it has not taken the last of the data %s after the signal",
		options->path, format_duration(OUTPUT_GRACE).text);

	requests->outcome->stalled = true;
	if (!options->pipe)
		error_hint(err, "the file holds what its last checkpoint does");
	return rc;
}

static int settle_output(struct requests *requests, struct error *err)
{
	for (;;) {
		TRY(output_tend(requests->pipeline->output, err));
		if (output_is_settled(requests->pipeline->output))
			return 0;
		if (!requests_wait(requests, NEVER, OUTPUT_GRACE))
			return give_up(requests, err);
	}
}

static void salvage(struct requests *requests)
{
	while (output_is_writing(requests->pipeline->output))
		if (!requests_wait(requests, NEVER, OUTPUT_GRACE)) {
			requests->outcome->stalled = true;
			return;
		}
	requests->outcome->file_is_valid = output_salvage(requests->pipeline->output);
	if (!requests->outcome->file_is_valid)
		return;
	if (requests->outcome->failure.code != EMSGSIZE) {
		error_hint(&requests->outcome->failure, "the file is valid, and holds what fitted");
		return;
	}
	/* Reaching --max-size is no failure, by whichever way. */
	requests->outcome->failure.code = 0;
	if (requests->outcome->ending == ENDING_FAILURE)
		requests->outcome->ending = ENDING_MAX_SIZE;
}

static void finish_output(struct requests *requests)
{
	struct error err;

	if (pipeline_flush(requests->pipeline, &err) < 0)
		outcome_fail(requests->outcome, &err);
	if (settle_output(requests, &err) == 0 &&
	    output_finish(requests->pipeline->output, &err) == 0 &&
	    settle_output(requests, &err) == 0) {
		requests->outcome->file_is_valid = true;
		return;
	}
	outcome_fail(requests->outcome, &err);
	if (!requests->outcome->stalled)
		salvage(requests);
}

static void wait_for_command(struct requests *requests)
{
	struct command *command = requests->command;

	while (command_is_running(command) && !command_reap(command) &&
	       requests_wait(requests, requests->outcome->stopped_ns + COMMAND_GRACE,
			     COMMAND_GRACE))
		;
	if (command_is_running(command))
		notice("%s (pid %d) is still running %s after SIGTERM; leaving it", command->name,
		       command->pid,
		       format_duration(clock_ns(CLOCK_MONOTONIC) - requests->outcome->stopped_ns)
			       .text);
}

static void wait_for_hooks(struct requests *requests)
{
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + HOOK_GRACE;

	while (hooks_busy(requests->pipeline->hooks) &&
	       requests_wait(requests, deadline, OUTPUT_GRACE))
		;
	hooks_abandon(requests->pipeline->hooks);
}

void end_capture(struct requests *requests)
{
	command_terminate(requests->command);
	finish_output(requests);
	wait_for_command(requests);
	wait_for_hooks(requests);
	/* The summary may be bound for the same disk. */
	if (requests->outcome->stalled)
		signals_set_deadline(NS_PER_SEC / 2);
}
