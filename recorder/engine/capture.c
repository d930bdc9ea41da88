#include "recorder/engine/capture.h"

#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/compact/fields.h"
#include "recorder/engine/ending.h"
#include "recorder/host/exit_status.h"
#include "recorder/host/privilege.h"
#include "recorder/images/mmap_probe.h"

/* The parts of one capture. Each has its own state, and only this file sees them all. */
struct session {
	const struct capture_settings *settings;
	struct service service;
	struct target target;
	struct plan plan;
	struct hooks hooks;
	struct metrics *metrics;
	struct pipeline pipeline;
	struct requests requests;
};

/* Standard output carries the capture. */
static void move_output_aside(void *context UNUSED)
{
	dup2(STDERR_FILENO, STDOUT_FILENO);
}

static int fork_command(struct session *session, struct error *err)
{
	const struct capture_settings *options = session->settings;

	if (!options->command)
		return 0;
	TRY(command_fork(session->requests.command, options->command, &session->requests.signals,
			 outfile_is_same(options->output.path, "-") ? move_output_aside : NULL,
			 NULL, err));
	session->target.command = session->requests.command->pid;
	return 0;
}

static int open_loop(struct session *session, struct error *err)
{
	privilege_raise(PRIVILEGE_LOCKED_MEMORY);

	int rc = loop_new(session->settings->capture.io, &session->pipeline.loop, err);

	privilege_lower(PRIVILEGE_LOCKED_MEMORY);
	if (rc == 0 && loop_uring_refusal(session->pipeline.loop))
		notice_verbose("io_uring is not available (%s), so poll and pwrite are used",
			       strerror(loop_uring_refusal(session->pipeline.loop)));
	return rc;
}

static int check_report_file(const char *option, const char *path, const char *capture,
			     struct error *err)
{
	char earlier[PATH_MAX];

	if (!path)
		return 0;
	snprintf(earlier, sizeof(earlier), "%s.old", capture);
	if (outfile_is_same(path, capture) || outfile_is_same(path, earlier))
		return error_usage(err, "%s %s would replace a capture: name another file", option,
				   path);
	return outfile_check(path, err) < 0 ? error_prefix(err, "%s", option) : 0;
}

static int check_ready_fd(const struct capture_settings *options, struct error *err)
{
	char name[32];

	snprintf(name, sizeof(name), "/proc/self/fd/%d", options->capture.ready_fd_plus_one - 1);
	if (options->capture.ready_fd_plus_one && outfile_is_same(name, options->output.path))
		return error_usage(
			err, "--ready-fd would write into the capture: give another descriptor");
	return 0;
}

static int open_outputs(struct session *session, struct error *err)
{
	const struct capture_settings *options = session->settings;

	TRY(hooks_open(&session->hooks, &options->output, &session->requests.signals,
		       session->pipeline.loop, err));
	/* A FIFO waits for its reader. */
	signals_allow_death(&session->requests.signals, options->output.pipe);

	int rc = output_open(&options->output, session->pipeline.loop, &session->hooks,
			     &session->pipeline.output, err);

	signals_allow_death(&session->requests.signals, false);
	TRY(rc);
	TRY(check_ready_fd(options, err));
	TRY(check_report_file("--summary", options->capture.summary, options->output.path, err));
	TRY(check_report_file("--metrics", options->capture.metrics, options->output.path, err));
	if (options->capture.metrics && options->capture.summary &&
	    outfile_is_same(options->capture.metrics, options->capture.summary))
		return error_usage(err,
				   "--metrics and --summary name the same file: give each its own");
	return options->capture.metrics
		       ? metrics_new(options->capture.metrics, &session->metrics, err)
		       : 0;
}

static int become_realtime(uint64_t priority, struct error *err)
{
	struct sched_param parameters = { .sched_priority =
						  (int)MIN(priority, (uint64_t)INT32_MAX) };

	if (!priority || sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &parameters) == 0)
		return 0;
	if (errno == EINVAL)
		return error_usage(err, "--realtime: the priority must be from 1 to %d",
				   sched_get_priority_max(SCHED_FIFO));

	int rc = error_set(err, errno, "cannot take real-time priority %d",
			   parameters.sched_priority);

	error_hint(err, "it needs CAP_SYS_NICE or a higher 'ulimit -r', and a cgroup with "
			"real-time budget");
	return rc;
}

static int check_plan(const struct session *session, struct error *err)
{
	for (size_t i = 0; i < session->plan.count && session->settings->output.overwrite; i++)
		if (session->plan.events[i].never_overwritten)
			return error_usage(err,
					   "--overwrite applies to every event, so %s cannot have "
					   "no-overwrite: record it with a second lrec",
					   session->plan.events[i].name);
	return 0;
}

/* Before anything is opened or started, and for --dry-run. */
static int check_compact(const struct session *session, struct error *err)
{
	const struct capture_settings *settings = session->settings;
	const struct {
		bool given;
		const char *option, *reason;
	} conflicts[] = {
		{ settings->events.sample_cpu, "--sample-cpu",
		  "folds samples of all CPUs together" },
		{ settings->sideband.kinds_left_out, "--sideband", "needs all sideband" },
		{ settings->sideband.no_prune, "--no-prune", "writes only what its samples need" },
		{ settings->sideband.tail_synthesize, "--tail-synthesize", "needs mappings first" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(conflicts); i++)
		if (conflicts[i].given)
			return error_usage(err, "--compact %s, so it cannot go with %s",
					   conflicts[i].reason, conflicts[i].option);
	for (size_t i = 0; i < session->plan.count; i++) {
		const struct event *event = &session->plan.events[i];

		if (event->waits)
			continue;
		TRY(compact_check_event(
			&event->attr.perf, event->name,
			event->unwound ? PERF_SAMPLE_STACK_USER | PERF_SAMPLE_REGS_USER : 0, err));
	}
	return 0;
}

static int check_embedding(const struct capture_settings *settings, struct error *err)
{
	const struct sideband_options *options = &settings->sideband;

	if (!options->embed_symbols)
		return options->embed_memory
			       ? error_usage(err,
					     "--embed-memory has no use without --embed-symbols")
			       : 0;
	if (settings->output.pipe)
		return error_usage(
			err,
			"--embed-symbols cannot write to a pipe, whose reader would get the names "
			"after their samples: write files, and send them on with --ship");
	if (options->no_buildid || options->kinds_left_out ||
	    (options->synth_left_out & SYNTH_MAPPINGS) || options->tail_synthesize)
		return error_usage(err, "--embed-symbols needs build ids and all sideband: leave "
					"out -B, --sideband, --synth and --tail-synthesize");
	return 0;
}

static int check_settings(struct session *session, struct error *err)
{
	const struct capture_settings *settings = session->settings;

	TRY(check_embedding(settings, err));
	TRY(target_resolve(&settings->target, settings->command, &session->target, err));

	struct plan_scope scope = capture_scope(settings, &session->target);

	scope.kernel_build_ids = !settings->events.buildid_mmap && !settings->sideband.no_buildid &&
				 (scope.sideband_asked & SIDEBAND_MMAP) && mmap_probe_build_ids();
	TRY(plan_make(&settings->events, &scope, &session->plan, err));
	TRY(check_plan(session, err));
	if (settings->output.compact_ns)
		TRY(check_compact(session, err));
	if (settings->capture.control)
		TRY(control_open(&session->requests.control, settings->capture.control, err));
	return 0;
}

/* Switches come too fast to be kept in the rings while /proc is read. */
static bool is_enabled_at_start(const struct session *session)
{
	return session->target.kind == TARGET_CPUS ||
	       (session->target.kind == TARGET_TASKS && plan_waits(&session->plan));
}

static int open_all(struct session *session, struct error *err)
{
	const struct capture_options *options = &session->settings->capture;
	/* What a flight recorder waits for is just when stacks change. */
	struct ring_request rings = { options->ring_size, options->no_buffering, &options->threads,
				      (int)options->realtime_priority,
				      .adapts_stack_copy = !session->settings->output.overwrite };

	TRY(signals_take(&session->requests.signals, err));
	/* The command is forked before lrec changes its own limits or starts a thread. */
	TRY(fork_command(session, err));
	TRY(become_realtime(options->realtime_priority, err));
	TRY(open_loop(session, err));
	TRY(open_outputs(session, err));
	TRY(counters_open(&session->plan, &session->target, &rings,
			  options->delay.delayed || is_enabled_at_start(session),
			  &session->pipeline.counters, err));
	TRY(pipeline_open(&session->pipeline, &session->target, err));
	return requests_watch_signals(&session->requests, err);
}

int capture_rehearse(const struct capture_settings *settings, enum rehearsal how_far,
		     struct capture_result *ret)
{
	struct session *session = calloc(1, sizeof(*session));
	struct error err;

	*ret = (struct capture_result){ .command = COMMAND_INIT, .session = session };

	int rc = session ? 0 : error_no_memory(&err);

	if (session) {
		session->settings = settings;
		session->pipeline.settings = settings;
		session->pipeline.plan = ret->plan = &session->plan;
		session->pipeline.hooks = &session->hooks;
		session->requests = (struct requests){ &ret->outcome, &session->pipeline,
						       &ret->command, SIGNALS_INIT, CONTROL_INIT };
		service_init(&session->service, settings->capture.ready_fd_plus_one - 1);
		rc = check_settings(session, &err);
	}
	if (rc == 0 && how_far == REHEARSE_OPENING) {
		ret->signals = &session->requests.signals;
		rc = open_all(session, &err);
		if (rc == 0)
			counters_rings(session->pipeline.counters, &ret->ring_count);
	}
	if (rc < 0)
		outcome_fail(&ret->outcome, &err);
	return rc;
}

/* A disk that cannot take even a first checkpoint is found out before anything is started or moved.
 */
static int start(struct session *session, struct outcome *outcome, struct error *err)
{
	struct pipeline *pipeline = &session->pipeline;

	TRY(pipeline_start(pipeline, err));
	TRY(pipeline_checkpoint(pipeline, true, err));
	while (writer_is_checkpointing(output_writer(pipeline->output)) && !outcome->stalled) {
		outcome->stalled = !requests_wait(&session->requests, NEVER, OUTPUT_GRACE);
		TRY(output_tend(pipeline->output, err));
	}
	if (outcome->signal || outcome->stalled)
		return error_plain(err, EINTR, "stopped before the recording began");
	if (!session->settings->capture.delay.delayed && is_enabled_at_start(session))
		TRY(pipeline_set_enabled(pipeline, NULL, true, err));
	outcome->started_ns = clock_ns(CLOCK_MONOTONIC);
	if (session->settings->command)
		TRY(command_start(session->requests.command, err));
	output_publish(pipeline->output);
	return 0;
}

static int take_figures(struct session *session, struct capture_result *result, struct error *err)
{
	struct figures *figures = &result->figures;
	int rc = pipeline_figures(&session->pipeline, &result->outcome, figures, err);

	if (rc < 0) {
		figures_done(figures);
		return rc;
	}
	if (session->metrics && !result->outcome.stalled &&
	    !metrics_finish(session->metrics, figures)) {
		notice("--metrics: the last update is stuck, and is left behind");
		result->outcome.stalled = true;
	}
	if (session->settings->capture.fail_on_loss && figures->lost)
		return error_plain(err, ENOBUFS, "--fail-on-loss: %s records were lost",
				   format_count(figures->lost).text);
	if (session->settings->capture.fail_on_loss && !figures->loss_is_whole &&
	    !result->outcome.failure.code)
		return error_plain(err, ENOBUFS, "--fail-on-loss: loss cannot be ruled out");
	return 0;
}

int capture_run(const struct capture_settings *settings, const struct capture_observer *observer,
		struct capture_result *ret)
{
	struct outcome *outcome = &ret->outcome;
	struct error err;

	TRY(capture_rehearse(settings, REHEARSE_OPENING, ret));

	struct session *session = ret->session;

	ret->began = start(session, outcome, &err) == 0;
	if (ret->began) {
		run_capture(&session->requests, &session->service, session->metrics, observer);
		if (pipeline_stop(&session->pipeline, &err) < 0)
			outcome_fail(outcome, &err);
		outcome->stopped_ns = clock_ns(CLOCK_MONOTONIC);
		service_stopping(&session->service);
		end_capture(&session->requests, observer);
	}
	if (!ret->began || take_figures(session, ret, &err) < 0)
		outcome_fail(outcome, &err);
	return -outcome->failure.code;
}

void capture_result_done(struct capture_result *result)
{
	/* The kernel may still be reading the buffers of a stalled write, so they stay until the
	 * exit. */
	static struct session *volatile abandoned UNUSED;
	struct session *session = TAKE(result->session);

	figures_done(&result->figures);
	command_done(&result->command);
	if (result->outcome.stalled)
		abandoned = TAKE(session);
	if (!session)
		return;
	metrics_free(session->metrics);
	pipeline_done(&session->pipeline);
	hooks_done(&session->hooks);
	loop_free(session->pipeline.loop);
	counters_free(session->pipeline.counters);
	plan_done(&session->plan);
	target_done(&session->target);
	control_done(&session->requests.control);
	signals_done(&session->requests.signals);
	service_done(&session->service);
	free(session);
}

int capture_exit_status(const struct capture_result *result)
{
	const struct outcome *outcome = &result->outcome;
	const struct command *command = &result->command;

	if (outcome->signal && !(result->began && outcome->failure.code))
		return EXIT_BY_SIGNAL + outcome->signal;
	if (!result->began && command->ended)
		return command_exit_status(command);
	if (outcome->failure.code)
		return outcome->failure.usage && !result->began ? EXIT_USAGE : EXIT_FAILED;
	if (outcome->ending != ENDING_COMMAND)
		return 0;
	return WIFSIGNALED(command->status) ? EXIT_BY_SIGNAL + WTERMSIG(command->status)
					    : command_exit_status(command);
}
