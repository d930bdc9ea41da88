/* recorder/engine/run.c: the capture loop. Each wake-up is one round, and checkpoints and switches
 * happen between rounds, when every ring has been drained. */
#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/engine/session.h"

#define TICK NS_PER_SEC                     /* rare samples wait in the rings no longer than this */
#define SWITCH_EVENT_POLL (100 * NS_PER_MS) /* one sample does not wake the reader */
#define FIRST_LOOK (10 * NS_PER_MS)
#define BUSY_LOOK (200 * NS_PER_MS)
#define STATUS_AFTER (2 * NS_PER_SEC)

/* Times are from the start of the recording. Each due time is a multiple of its interval, so that
 * none drifts, and equal intervals share a wake-up. */
struct schedule {
	uint64_t tick, checkpoint, switching, look;
	uint64_t switch_size;
	size_t toggles_done;
	size_t rings_watched;
	bool announced;
};

static uint64_t next_multiple(uint64_t now, uint64_t interval)
{
	return interval && interval != NEVER ? (now / interval + 1) * interval : NEVER;
}

static uint64_t elapsed(const struct session *session)
{
	return clock_ns(CLOCK_MONOTONIC) - session->started_ns;
}

/* Waking is all that a ring has to do: each round drains them all. */
static void on_ring(void *context UNUSED, int fd UNUSED, unsigned events UNUSED)
{
}

static void on_host_change(void *context, int fd UNUSED, unsigned events UNUSED)
{
	((struct session *)context)->refresh_wanted = true;
}

static int watch_rings(struct session *session, struct schedule *schedule, struct error *err)
{
	size_t count;
	const struct ring *rings = counters_rings(session->counters, &count);

	for (; schedule->rings_watched < count; schedule->rings_watched++)
		TRY(loop_watch(session->loop, rings[schedule->rings_watched].fd, on_ring, NULL,
			       err));
	return 0;
}

static int follow_host(struct session *session, struct schedule *schedule, struct error *err)
{
	int changes = counters_refresh(session->counters, err);

	session->refresh_wanted = false;
	TRY(changes);
	if (changes & COUNTERS_TARGET_GONE)
		session_stop(session, ENDING_TARGET);
	return watch_rings(session, schedule, err);
}

/* A LOST record does not say what was lost. The tracking event's own total does. */
static int check_sideband_loss(struct session *session, struct error *err)
{
	size_t last = session->plan.count - 1;
	struct event_totals totals;

	if (!session->plan.events[last].tracking)
		return 0;
	TRY(counters_read(session->counters, last, &totals, err));
	if (!totals.lost_known || totals.lost > session->sideband_lost) {
		sideband_lost(session->sideband);
		stacks_lost(session->stacks);
	}
	session->sideband_lost = totals.lost;
	return 0;
}

int session_drain(struct session *session, uint64_t budget, struct error *err)
{
	uint64_t loss_reports = session->drain.loss_reports;
	size_t count;
	struct ring *rings = counters_rings(session->counters, &count);

	TRY(drain_round(&session->drain, rings, count, budget, err));
	return session->drain.loss_reports == loss_reports ? 0 : check_sideband_loss(session, err);
}

static int toggle_events(struct session *session, struct schedule *schedule, uint64_t now,
			 struct error *err)
{
	const struct delay *delay = &session->options->capture.delay;

	for (;
	     schedule->toggles_done < delay->count && delay->toggles[schedule->toggles_done] <= now;
	     schedule->toggles_done++) {
		bool on = schedule->toggles_done % 2 == 0;

		TRY((on ? counters_enable : counters_disable)(session->counters, NULL, err));
		notice("Events %s", on ? "enabled" : "disabled");
		if (!on && schedule->toggles_done + 1 == delay->count)
			session_stop(session, ENDING_DURATION);
	}
	return 0;
}

/* What opens a file can be larger than the size to switch at, which would switch without end. */
static void set_switch_size(const struct session *session, struct schedule *schedule)
{
	uint64_t asked = session->options->output.triggers.size;
	uint64_t least = 2 * writer_size(output_writer(session->output));

	if (asked && least > asked && schedule->switch_size <= asked)
		notice("each file starts with %s of names and mappings, so files will be twice "
		       "that, "
		       "not %s",
		       format_size(least / 2).text, format_size(asked).text);
	schedule->switch_size = asked ? MAX(asked, least) : NEVER;
}

static int switch_file(struct session *session, struct schedule *schedule, struct error *err)
{
	/* The last round's newest samples are unwound only once another has vouched for them. */
	if (stacks_are_unwound(session->stacks)) {
		TRY(session_drain(session, output_room(session->output), err));
		TRY(stacks_catch_up(session->stacks, err));
	}
	session->switch_wanted = false;
	if (session->flight)
		TRY(flight_snapshot(session->flight, err));
	TRY(session_close_file(session, err));
	TRY(session_check_file_limit(session, err));
	if (writer_fullness(output_writer(session->output)))
		session_stop(session, ENDING_MAX_SIZE);
	TRY(output_switch(session->output, err));
	if (!session->flight)
		TRY(stage_segment(session->drain.first, err));
	set_switch_size(session, schedule);
	/* The new file is valid from its first moment. */
	return writer_checkpoint(output_writer(session->output), err);
}

static int checkpoint(struct session *session, struct error *err)
{
	struct writer *writer = output_writer(session->output);

	if (session->flight || session->options->output.pipe || writer_is_checkpointing(writer))
		return 0;
	if (!sideband_features(session->sideband, output_features(session->output)) &&
	    !writer_has_news(writer))
		return 0;
	return writer_checkpoint(writer, err);
}

static int tend_file(struct session *session, struct schedule *schedule, uint64_t now,
		     struct error *err)
{
	const struct output_options *options = &session->options->output;
	const struct writer *writer = output_writer(session->output);

	if (writer_fullness(writer))
		session_stop(session, ENDING_MAX_SIZE);
	if (now >= schedule->switching || writer_size(writer) >= schedule->switch_size) {
		session->switch_wanted = true;
		schedule->switching = next_multiple(now, options->triggers.interval_ns);
	}

	bool checkpoint_due = now >= schedule->checkpoint;

	if (checkpoint_due)
		schedule->checkpoint = next_multiple(now, options->checkpoint_ns);
	if (session->ending)
		return 0;
	if (session->switch_wanted && output_is_settled(session->output))
		return switch_file(session, schedule, err);
	return checkpoint_due ? checkpoint(session, err) : 0;
}

static int show_progress(struct session *session, uint64_t now, struct error *err)
{
	AUTO(figures_done) struct figures figures = { 0 };
	bool status = now >= STATUS_AFTER && say_status_wanted();

	if (!status && !session->metrics)
		return 0;
	TRY(session_figures(session, &figures, err));
	if (session->metrics)
		metrics_update(session->metrics, &figures);
	if (status)
		say_status("%s, %s samples, %s, %s lost", format_duration(now).text,
			   format_count(figures_samples(&figures)).text,
			   format_size(figures.output.bytes).text, format_count(figures.lost).text);
	return 0;
}

static int tick(struct session *session, struct schedule *schedule, uint64_t now, struct error *err)
{
	schedule->tick = next_multiple(now, TICK);
	session->refresh_wanted = true;
	say_tend();
	if (session->options->capture.exit_with_parent && service_is_orphaned(&session->service))
		session_stop(session, ENDING_PARENT);
	return show_progress(session, now, err);
}

/* Recording has begun once the file has its name. */
static int announce(struct session *session, struct schedule *schedule, struct error *err)
{
	if (schedule->announced || !output_is_published(session->output))
		return 0;
	schedule->announced = true;
	TRY(show_progress(session, 0, err));
	service_ready(&session->service);
	if (notice_wanted(NOTICE_VERBOSE + 2))
		notice("perf record has started");
	return session_watch_control(session, err);
}

static uint64_t time_to_wait(const struct session *session, const struct schedule *schedule)
{
	const struct record_options *options = session->options;
	const struct delay *delay = &options->capture.delay;
	uint64_t now = elapsed(session);
	uint64_t due = MIN(MIN(schedule->tick, schedule->look), schedule->switching);

	if (options->output.checkpoint_ns < TICK || writer_has_news(output_writer(session->output)))
		due = MIN(due, schedule->checkpoint);
	if (writer_wants_a_round(output_writer(session->output)))
		due = MIN(due, now + WRITER_PIPE_PACE);
	if (options->capture.duration_ns)
		due = MIN(due, options->capture.duration_ns);
	if (schedule->toggles_done < delay->count)
		due = MIN(due, delay->toggles[schedule->toggles_done]);
	if (options->output.triggers.on_event)
		due = MIN(due, next_multiple(now, SWITCH_EVENT_POLL));
	return session->control_waiting ? 0 : due - MIN(due, now);
}

/* An image in a container, or one that is deleted, can be opened only while its process lives, and
 * only a drained sample shows that it is wanted. So rings are looked at sooner while there is life.
 */
static bool wants_haste(const struct session *session)
{
	return stacks_are_unwound(session->stacks) ||
	       (!session->flight && sideband_wants_haste(session->sideband));
}

static void plan_look(const struct session *session, struct schedule *schedule, uint64_t now,
		      bool had_records)
{
	bool early = now < schedule->look;

	if (early && !had_records)
		return;
	if (!wants_haste(session) || (!had_records && now >= BUSY_LOOK / 2))
		schedule->look = NEVER;
	else if (now < BUSY_LOOK)
		schedule->look = MAX(2 * now, FIRST_LOOK);
	else /* While the rings wake the loop by themselves, the look keeps being put off. */
		schedule->look = next_multiple(early ? now + BUSY_LOOK : now, BUSY_LOOK);
}

static int turn(struct session *session, struct schedule *schedule, struct error *err)
{
	uint64_t duration = session->options->capture.duration_ns;
	uint64_t drained = session->drain.bytes;

	TRY(announce(session, schedule, err));
	TRY(loop_wait(session->loop, time_to_wait(session, schedule), err));
	TRY(output_tend(session->output, err));
	if (session->control_waiting)
		session_obey_control(session);
	if (session->ending)
		return 0;
	TRY(session_drain(session, output_room(session->output), err));

	uint64_t now = elapsed(session);

	plan_look(session, schedule, now, session->drain.bytes != drained);
	if (duration && now >= duration)
		session_stop(session, ENDING_DURATION);
	TRY(toggle_events(session, schedule, now, err));
	TRY(tend_file(session, schedule, now, err));
	if (now >= schedule->tick)
		TRY(tick(session, schedule, now, err));
	return session->refresh_wanted ? follow_host(session, schedule, err) : 0;
}

static int run(struct session *session, struct error *err)
{
	const struct output_options *output = &session->options->output;
	struct schedule schedule = {
		.tick = TICK,
		.checkpoint = next_multiple(0, output->checkpoint_ns),
		.switching = next_multiple(0, output->triggers.interval_ns),
	};

	if (session->options->capture.delay.delayed)
		notice("Events disabled");
	if (counters_fd(session->counters) >= 0)
		TRY(loop_watch(session->loop, counters_fd(session->counters), on_host_change,
			       session, err));
	if (stacks_are_unwound(session->stacks))
		TRY(loop_watch(session->loop, stacks_fd(session->stacks), on_ring, NULL, err));
	plan_look(session, &schedule, 0, true);
	set_switch_size(session, &schedule);
	TRY(watch_rings(session, &schedule, err));
	while (!session->ending)
		TRY(turn(session, &schedule, err));
	return 0;
}

void session_run(struct session *session)
{
	struct error err;

	if (run(session, &err) < 0)
		session_fail(session, &err);
	loop_unwatch(session->loop, counters_fd(session->counters));
	loop_unwatch(session->loop, session->control.fd);
	if (stacks_are_unwound(session->stacks))
		loop_unwatch(session->loop, stacks_fd(session->stacks));
}
