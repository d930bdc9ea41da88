/* recorder/engine/setup.c: opening all that a recording needs, and closing it again. */
#include <limits.h>
#include <sched.h>
#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/engine/session.h"
#include "recorder/host/privilege.h"
#include "writer/host_features.h"
#include "writer/version.h"

/* Standard output carries the capture. */
static void move_output_aside(void *context UNUSED)
{
	dup2(STDERR_FILENO, STDOUT_FILENO);
}

static int fork_command(struct session *session, struct error *err)
{
	const struct record_options *options = session->options;

	if (!options->command)
		return 0;
	TRY(command_fork(&session->command, options->command, &session->signals,
			 outfile_is_same(options->output.path, "-") ? move_output_aside : NULL,
			 NULL, err));
	session->target.command = session->command.pid;
	return 0;
}

static int open_loop(struct session *session, struct error *err)
{
	privilege_raise(PRIVILEGE_LOCKED_MEMORY);

	int rc = loop_new(session->options->capture.io, &session->loop, err);

	privilege_lower(PRIVILEGE_LOCKED_MEMORY);
	if (rc == 0 && loop_uring_refusal(session->loop))
		notice_verbose("io_uring is not available (%s), so poll and pwrite are used",
			       strerror(loop_uring_refusal(session->loop)));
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

static int check_ready_fd(const struct record_options *options, struct error *err)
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
	const struct record_options *options = session->options;

	session->hooks = (struct hooks){ options->output.hook, &session->signals };
	/* A FIFO waits for its reader. */
	signals_allow_death(&session->signals, options->output.pipe);

	int rc = output_open(&options->output, session->loop, &session->hooks, &session->output,
			     err);

	signals_allow_death(&session->signals, false);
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

static int open_counters(struct session *session, struct error *err)
{
	const struct capture_options *options = &session->options->capture;
	struct ring_request rings = { options->ring_size, options->no_buffering };

	TRY(counters_open(&session->plan, &session->target, &rings, options->delay.delayed,
			  &session->counters, err));
	session->losses_written = calloc(session->plan.count, sizeof(*session->losses_written));
	return session->losses_written ? 0 : error_no_memory(err);
}

static int watch_for_switch(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct session *session = CONTAINER_OF(stage, struct session, switch_watch);

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(session->drain.schema, record);

		session->switch_wanted |= record->type == PERF_RECORD_SAMPLE && event &&
					  session->plan.events[event->index].switches_output;
	}
	return stage_records(stage->next, data, size, err);
}

static uint64_t total_ring_size(struct counters *counters)
{
	size_t count;
	const struct ring *rings = counters_rings(counters, &count);
	uint64_t total = 0;

	for (size_t i = 0; i < count; i++)
		total += rings[i].size;
	return total;
}

/* Puts `stage`, if there is one, at the head of the chain. */
static void prepend(struct drain *drain, struct stage *stage)
{
	if (stage) {
		stage->next = drain->first;
		drain->first = stage;
	}
}

static int build_stages(struct session *session, struct error *err)
{
	static const struct stage_ops switch_watch_ops = { .records = watch_for_switch };
	const struct record_options *options = session->options;
	struct drain *drain = &session->drain;
	struct stacks_setup stacks = { &options->stacks, &session->target, &session->plan,
				       session->counters, total_ring_size(session->counters) };

	TRY(stacks_new(&stacks, &session->stacks, err));

	struct sideband_setup setup = {
		.options = &options->sideband,
		.target = &session->target,
		.schema = stacks_schema(session->stacks),
		.pipe = options->output.pipe,
		.segmented =
			output_options_segmented(&options->output) || options->output.overwrite,
	};

	struct stage *last = output_stage(session->output);

	/* Next to the writer, trimming needs no copy. The flight recorder holds more if it comes
	 * first. */
	if (!options->output.overwrite)
		last = stacks_link_trimmer(session->stacks, last);
	TRY(sideband_new(&setup, last, &session->sideband, err));
	drain->schema = counters_schema(session->counters);
	drain->counters = session->counters;
	drain->first = sideband_stage(session->sideband);
	if (options->output.overwrite) {
		TRY(flight_new(stacks.ring_bytes, session->sideband, &session->flight, err));
		prepend(drain, flight_stage(session->flight));
		drain->first = stacks_link_trimmer(session->stacks, drain->first);
	}
	drain->first = stacks_link_unwinder(session->stacks, drain->first);
	session->switch_watch.ops = &switch_watch_ops;
	prepend(drain, options->output.triggers.on_event ? &session->switch_watch : NULL);
	prepend(drain, counters_stage(session->counters));
	return 0;
}

/* A snapshot, or one drain, can be as large as all the rings together. */
static int check_max_size(const struct session *session, struct error *err)
{
	const struct output_options *options = &session->options->output;
	uint64_t rings = total_ring_size(session->counters);

	if (options->max_size && options->overwrite && options->max_size < 2 * rings)
		return error_usage(err,
				   "--max-size would cut the newest samples from a snapshot: make "
				   "it at least %s, or hold less with -m",
				   format_size(2 * rings).text);
	if (options->max_size && options->triggers.size &&
	    options->max_size < options->triggers.size + 2 * rings)
		notice("a burst of samples can pass the size to switch at and reach --max-size, "
		       "which "
		       "ends the recording; %s would leave room",
		       format_size(options->triggers.size + 2 * rings).text);
	return 0;
}

static int start_output(struct session *session, struct error *err)
{
	AUTO(features_done) struct features features = { 0 };

	TRY(host_features(&features, err));
	TRY(plan_features(&session->plan, &features, err));
	command_line_feature(&features, session->options->arguments);
	features_set_string(&features, FEATURE_VERSION, FILE_VERSION_TEXT);
	if (sideband_is_pruned(session->sideband))
		version_add_word(&features, "pruned");
	stacks_mark_version(session->stacks, &features);
	return output_start(session->output, stacks_schema(session->stacks), &features, err);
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
	for (size_t i = 0; i < session->plan.count && session->options->output.overwrite; i++)
		if (session->plan.events[i].never_overwritten)
			return error_usage(err,
					   "--overwrite applies to every event, so %s cannot have "
					   "no-overwrite: record it with a second lrec",
					   session->plan.events[i].name);
	return 0;
}

int session_open(struct session *session, const struct record_options *options, struct error *err)
{
	*session = (struct session){ .options = options,
				     .signals = SIGNALS_INIT,
				     .control = CONTROL_INIT,
				     .command = COMMAND_INIT };
	service_init(&session->service, options->capture.ready_fd_plus_one - 1);
	TRY(target_resolve(&options->target, options->command, &session->target, err));

	struct plan_scope scope = record_options_scope(options, &session->target);

	TRY(plan_make(&options->events, &scope, &session->plan, err));
	TRY(check_plan(session, err));
	if (options->capture.control)
		TRY(control_open(&session->control, options->capture.control, err));
	if (options->general.dry_run)
		return 0;
	TRY(signals_take(&session->signals, err));
	/* The command is forked before lrec changes its own limits or starts a thread. */
	TRY(fork_command(session, err));
	TRY(become_realtime(options->capture.realtime_priority, err));
	TRY(open_loop(session, err));
	TRY(open_outputs(session, err));
	TRY(open_counters(session, err));
	TRY(check_max_size(session, err));
	TRY(build_stages(session, err));
	TRY(start_output(session, err));
	return session_watch_signals(session, err);
}

void session_close(struct session *session)
{
	command_done(&session->command);
	/* The kernel may still be reading the buffers of a stalled write. */
	if (session->stalled)
		return;
	metrics_free(session->metrics);
	flight_free(session->flight);
	sideband_free(session->sideband);
	output_free(session->output);
	stacks_free(session->stacks);
	hooks_abandon(&session->hooks);
	loop_free(session->loop);
	counters_free(session->counters);
	free(session->losses_written);
	plan_done(&session->plan);
	target_done(&session->target);
	control_done(&session->control);
	signals_done(&session->signals);
	service_done(&session->service);
}
