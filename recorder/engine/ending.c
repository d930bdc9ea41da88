#include "recorder/engine/ending.h"

#include <string.h>

#include "common/notice.h"
#include "common/units.h"

#define HOOK_GRACE (30 * NS_PER_SEC) /* unless a signal has come */
#define PROGRESS_AFTER NS_PER_SEC
#define PROGRESS_INTERVAL (250 * NS_PER_MS)
#define LAST_WRITES_GRACE (200 * NS_PER_MS)

/* The wait for the output to take what is left. */
struct output_wait {
	struct requests *requests;
	struct output *output;
	const struct capture_observer *observer;
	uint64_t progress;
	uint64_t next_report_ns;
	bool announced;
};

static uint64_t time_until(uint64_t deadline)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	return deadline - MIN(deadline, now);
}

static void report_progress(struct output_wait *wait)
{
	uint64_t left = output_backlog(wait->output);

	if (wait->requests->outcome->signal && !wait->announced) {
		notice("still writing the last %s; a second signal gives that up",
		       format_size(left).text);
		wait->announced = true;
	}
	if (wait->observer->finishing)
		wait->observer->finishing(left);
	wait->next_report_ns = clock_ns(CLOCK_MONOTONIC) + PROGRESS_INTERVAL;
}

/* Waits once. Returns false instead if the output is to be given up. */
static bool wait_for_output(struct output_wait *wait)
{
	uint64_t progress = output_progress(wait->output);

	if (progress != wait->progress)
		requests_renew_grace(wait->requests);
	wait->progress = progress;
	if (!time_until(wait->next_report_ns))
		report_progress(wait);
	return requests_wait(wait->requests, time_until(wait->next_report_ns), OUTPUT_GRACE);
}

static int give_up(struct output_wait *wait, struct error *err)
{
	const struct pipeline *pipeline = wait->requests->pipeline;
	const struct output_options *options = &pipeline->settings->output;
	const char *name = strcmp(options->path, "-") == 0 ? "standard output" : options->path;
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + LAST_WRITES_GRACE;

	/* Writes that are under way cannot be recalled, so they are counted if they end soon. */
	output_cancel(wait->output);
	while (output_is_writing(wait->output) && time_until(deadline) &&
	       loop_wait(pipeline->loop, time_until(deadline), err) == 0)
		;
	output_write_off(wait->output);
	wait->requests->outcome->stalled = true;
	if (wait->requests->signalled_twice)
		error_fill(err, ETIMEDOUT, false, "gave up on %s at the second signal", name);
	else
		error_fill(err, ETIMEDOUT, false, "gave up on %s: it has taken no data for %s",
			   name, format_duration(OUTPUT_GRACE).text);
	if (!options->pipe)
		error_hint(err, "the file holds what its last checkpoint does");
	return -ETIMEDOUT;
}

static int settle_output(struct output_wait *wait, struct error *err)
{
	for (;;) {
		TRY(output_tend(wait->output, err));
		if (output_is_settled(wait->output))
			return 0;
		if (!wait_for_output(wait))
			return give_up(wait, err);
	}
}

static void salvage(struct output_wait *wait)
{
	struct outcome *outcome = wait->requests->outcome;

	while (output_is_writing(wait->output))
		if (!wait_for_output(wait)) {
			give_up(wait,
				&(struct error){ 0 }); /* the first failure is the one to tell */
			return;
		}

	enum salvage result = output_salvage(wait->output);

	outcome->file_is_valid = result != SALVAGE_FAILED;
	if (!outcome->file_is_valid)
		return;
	if (result == SALVAGE_LACKS_SIDEBAND)
		notice("not all of the last samples' sideband fitted, so they may be unnamed, or "
		       "named after what their process ran before");
	if (outcome->failure.code != EMSGSIZE) {
		error_hint(&outcome->failure, "the file is valid, and holds what fitted");
		return;
	}
	/* Reaching --max-size is no failure, by whichever way. */
	outcome->failure.code = 0;
	if (outcome->ending == ENDING_FAILURE)
		outcome->ending = ENDING_MAX_SIZE;
}

static void finish_output(struct requests *requests, const struct capture_observer *observer)
{
	struct output_wait wait = { requests, requests->pipeline->output, observer, UINT64_MAX,
				    clock_ns(CLOCK_MONOTONIC) + PROGRESS_AFTER };
	struct error err;

	if (pipeline_flush(requests->pipeline, &err) < 0)
		outcome_fail(requests->outcome, &err);
	if (settle_output(&wait, &err) == 0 && output_finish(wait.output, &err) == 0 &&
	    settle_output(&wait, &err) == 0) {
		requests->outcome->file_is_valid = true;
		return;
	}
	outcome_fail(requests->outcome, &err);
	if (!requests->outcome->stalled)
		salvage(&wait);
}

static bool wait_until(struct requests *requests, uint64_t deadline, uint64_t signal_grace)
{
	uint64_t left = time_until(deadline);

	return left && requests_wait(requests, left, signal_grace);
}

static void wait_for_command(struct requests *requests)
{
	struct command *command = requests->command;

	while (command_is_running(command) && !command_reap(command) &&
	       wait_until(requests, requests->outcome->stopped_ns + COMMAND_GRACE, COMMAND_GRACE))
		;
	if (command_is_running(command))
		notice("%s (pid %d) is still running %s after SIGTERM; leaving it", command->name,
		       command->pid,
		       format_duration(clock_ns(CLOCK_MONOTONIC) - requests->outcome->stopped_ns)
			       .text);
}

static void wait_for_hooks(struct requests *requests)
{
	struct hooks *hooks = requests->pipeline->hooks;
	const struct output *output = requests->pipeline->output;
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + HOOK_GRACE;

	hooks_wind_down(hooks);
	while (output_is_shipping(output) && wait_until(requests, deadline, OUTPUT_GRACE))
		;
	if (hooks_close(hooks))
		while (output_is_shipping(output) && requests_wait(requests, NEVER, OUTPUT_GRACE))
			;
	hooks_abandon(hooks);
}

void end_capture(struct requests *requests, const struct capture_observer *observer)
{
	command_terminate(requests->command);
	finish_output(requests, observer);
	wait_for_command(requests);
	wait_for_hooks(requests);
	/* The summary may be bound for the same disk. */
	if (requests->outcome->stalled)
		signals_set_deadline(NS_PER_SEC / 2);
}
