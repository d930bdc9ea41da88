#include "recorder/engine/run.h"

#include <sys/eventfd.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/images/identify.h"

#define TICK NS_PER_SEC                     /* rare samples wait in the rings no longer than this */
#define SWITCH_EVENT_POLL (100 * NS_PER_MS) /* one sample does not wake the reader */
#define FIRST_LOOK (10 * NS_PER_MS)
#define BUSY_LOOK (200 * NS_PER_MS)

struct run {
	const struct capture_settings *settings;
	struct pipeline *pipeline;
	struct requests *requests;
	struct outcome *outcome;
	struct service *service;
	struct metrics *metrics;
	const struct capture_observer *observer;

	/* From the start of the capture. Each is a multiple of its interval, so that none drifts,
	 * and equal intervals share a wake-up. */
	struct {
		uint64_t tick, checkpoint, switching, interval, look, watchdog;
	} due;
	uint64_t switch_size;
	size_t toggles_done;
	size_t rings_watched;
	bool checkpoint_wanted, announced, refresh_wanted;
};

static uint64_t next_multiple(uint64_t now, uint64_t interval)
{
	return interval && interval != NEVER ? (now / interval + 1) * interval : NEVER;
}

static uint64_t elapsed(const struct run *run)
{
	return clock_ns(CLOCK_MONOTONIC) - run->outcome->started_ns;
}

/* Waking is all that a ring has to do: each round drains them all. */
static void on_ring(void *context UNUSED, int fd UNUSED, unsigned events UNUSED)
{
}

static void on_readers(void *context UNUSED, int fd, unsigned events UNUSED)
{
	eventfd_read(fd, &(eventfd_t){ 0 });
}

static void on_host_change(void *context, int fd UNUSED, unsigned events UNUSED)
{
	((struct run *)context)->refresh_wanted = true;
}

static int watch_rings(struct run *run, struct error *err)
{
	struct loop *loop = run->pipeline->loop;
	int readers_fd = counters_start_readers(run->pipeline->counters);
	size_t count;
	const struct ring *rings = counters_rings(run->pipeline->counters, &count);

	for (; run->rings_watched < count; run->rings_watched++)
		if (!rings[run->rings_watched].copy)
			TRY(loop_watch(loop, rings[run->rings_watched].fd, on_ring, NULL, err));
	if (readers_fd < 0)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (rings[i].copy)
			loop_unwatch(loop, rings[i].fd);
	return loop_watch(loop, readers_fd, on_readers, NULL, err);
}

static int follow_host(struct run *run, struct error *err)
{
	int changes = counters_refresh(run->pipeline->counters, err);

	run->refresh_wanted = false;
	TRY(changes);
	if (changes & COUNTERS_TARGET_GONE)
		outcome_stop(run->outcome, ENDING_TARGET);
	return watch_rings(run, err);
}

static int toggle_events(struct run *run, uint64_t now, struct error *err)
{
	const struct delay *delay = &run->settings->capture.delay;

	for (; run->toggles_done < delay->count && delay->toggles[run->toggles_done] <= now;
	     run->toggles_done++) {
		bool on = run->toggles_done % 2 == 0;

		TRY(pipeline_set_enabled(run->pipeline, NULL, on, err));
		notice("Events %s", on ? "enabled" : "disabled");
		if (!on && run->toggles_done + 1 == delay->count)
			outcome_stop(run->outcome, ENDING_DURATION);
	}
	return 0;
}

/* What opens a file can be larger than the size to switch at, which would switch without end. */
static void set_switch_size(struct run *run)
{
	uint64_t asked = run->settings->output.triggers.size;
	uint64_t least = 2 * writer_size(output_writer(run->pipeline->output));

	if (asked && least > asked && run->switch_size <= asked)
		notice("each file starts with %s of names and mappings, so files will be twice "
		       "that, not %s",
		       format_size(least / 2).text, format_size(asked).text);
	run->switch_size = asked ? MAX(asked, least) : NEVER;
}

static int tend_file(struct run *run, uint64_t now, struct error *err)
{
	const struct output_options *options = &run->settings->output;
	const struct writer *writer = output_writer(run->pipeline->output);

	if (writer_fullness(writer))
		outcome_stop(run->outcome, ENDING_MAX_SIZE);
	if (now >= run->due.switching || writer_size(writer) >= run->switch_size) {
		run->pipeline->switch_wanted = true;
		run->due.switching = next_multiple(now, options->triggers.interval_ns);
	}

	bool checkpoint_due = now >= run->due.checkpoint;

	if (now >= run->due.interval) {
		run->due.interval = next_multiple(now, options->compact_ns);
		TRY(pipeline_end_interval(run->pipeline, err));
		/* So that a kill loses no more than the next interval. */
		checkpoint_due |= options->checkpoint_ns <= options->compact_ns;
	}
	if (checkpoint_due)
		run->due.checkpoint = next_multiple(now, options->checkpoint_ns);
	if (run->outcome->ending)
		return 0;

	bool switches = run->pipeline->switch_wanted && output_is_settled(run->pipeline->output);

	run->checkpoint_wanted |= checkpoint_due;
	if ((!switches && !run->checkpoint_wanted) ||
	    (run->pipeline->embed && embed_wants_time(run->pipeline->embed, switches)))
		return 0;
	run->checkpoint_wanted = false;
	if (!switches)
		return pipeline_checkpoint(run->pipeline, false, err);
	TRY(pipeline_switch(run->pipeline, run->outcome, err));
	set_switch_size(run);
	return 0;
}

static int show_progress(struct run *run, bool to_observer, struct error *err)
{
	AUTO(figures_done) struct figures figures = { 0 };

	if (!to_observer && !run->metrics)
		return 0;
	TRY(pipeline_figures(run->pipeline, run->outcome, &figures, err));
	if (run->metrics)
		metrics_update(run->metrics, &figures);
	if (to_observer)
		run->observer->progress(&figures);
	return 0;
}

static int tick(struct run *run, uint64_t now, struct error *err)
{
	run->due.tick = next_multiple(now, TICK);
	run->refresh_wanted = true;
	if (run->settings->capture.exit_with_parent && service_is_orphaned(run->service))
		outcome_stop(run->outcome, ENDING_PARENT);
	return show_progress(run, run->observer->tick && run->observer->tick(now), err);
}

/* Recording has begun once the file has its name. */
static int announce(struct run *run, struct error *err)
{
	if (run->announced || !output_is_published(run->pipeline->output))
		return 0;
	run->announced = true;
	TRY(show_progress(run, false, err));
	service_ready(run->service);
	if (notice_wanted(NOTICE_VERBOSE + 2))
		notice("perf record has started");
	return requests_watch_control(run->requests, err);
}

static uint64_t time_to_wait(const struct run *run)
{
	const struct capture_settings *options = run->settings;
	const struct delay *delay = &options->capture.delay;
	uint64_t now = elapsed(run);
	uint64_t due =
		MIN(MIN(run->due.tick, run->due.look), MIN(run->due.switching, run->due.interval));

	due = MIN(due, run->due.watchdog);
	if (run->pipeline->embed)
		due = MIN(due, MAX(embed_due(run->pipeline->embed), run->outcome->started_ns) -
				       run->outcome->started_ns);
	if (options->output.checkpoint_ns < TICK ||
	    writer_has_news(output_writer(run->pipeline->output)))
		due = MIN(due, run->due.checkpoint);
	if (writer_wants_a_round(output_writer(run->pipeline->output)))
		due = MIN(due, now + WRITER_PIPE_PACE);
	if (options->capture.duration_ns)
		due = MIN(due, options->capture.duration_ns);
	if (run->toggles_done < delay->count)
		due = MIN(due, delay->toggles[run->toggles_done]);
	if (options->output.triggers.on_event)
		due = MIN(due, next_multiple(now, SWITCH_EVENT_POLL));
	return run->requests->control_waiting || run->pipeline->round_wanted ? 0
									     : due - MIN(due, now);
}

static void plan_look(struct run *run, uint64_t now, bool had_records)
{
	bool early = now < run->due.look;

	if (early && !had_records)
		return;
	if (!pipeline_wants_early_drain(run->pipeline) || (!had_records && now >= BUSY_LOOK / 2))
		run->due.look = NEVER;
	else if (now < BUSY_LOOK)
		run->due.look = MAX(2 * now, FIRST_LOOK);
	else /* While the rings wake the loop by themselves, the look keeps being put off. */
		run->due.look = next_multiple(early ? now + BUSY_LOOK : now, BUSY_LOOK);
}

static int turn(struct run *run, struct error *err)
{
	uint64_t duration = run->settings->capture.duration_ns;
	uint64_t drained = run->pipeline->drain.bytes;

	TRY(announce(run, err));
	TRY(loop_wait(run->pipeline->loop, time_to_wait(run), err));
	TRY(output_tend(run->pipeline->output, err));
	if (run->requests->control_waiting)
		requests_obey_control(run->requests);
	if (run->outcome->ending)
		return 0;
	TRY(pipeline_drain(run->pipeline, output_room(run->pipeline->output), err));

	uint64_t now = elapsed(run);

	plan_look(run, now, run->pipeline->drain.bytes != drained);
	if (duration && now >= duration)
		outcome_stop(run->outcome, ENDING_DURATION);
	TRY(toggle_events(run, now, err));
	TRY(tend_file(run, now, err));
	if (now >= run->due.tick)
		TRY(tick(run, now, err));
	if (now >= run->due.watchdog) {
		service_alive(run->service);
		run->due.watchdog = next_multiple(now, run->service->watchdog_ns);
	}
	return run->refresh_wanted ? follow_host(run, err) : 0;
}

static int run_rounds(struct run *run, struct error *err)
{
	if (run->settings->capture.delay.delayed)
		notice("Events disabled");
	if (counters_fd(run->pipeline->counters) >= 0)
		TRY(loop_watch(run->pipeline->loop, counters_fd(run->pipeline->counters),
			       on_host_change, run, err));
	if (stacks_are_unwound(run->pipeline->stacks))
		TRY(loop_watch(run->pipeline->loop, stacks_fd(run->pipeline->stacks), on_ring, NULL,
			       err));
	if (run->pipeline->identifier)
		TRY(loop_watch(run->pipeline->loop, identify_stage_fd(run->pipeline->identifier),
			       on_ring, NULL, err));
	if (run->pipeline->embed && embed_fd(run->pipeline->embed) >= 0)
		TRY(loop_watch(run->pipeline->loop, embed_fd(run->pipeline->embed), on_ring, NULL,
			       err));
	plan_look(run, 0, true);
	set_switch_size(run);
	TRY(watch_rings(run, err));
	while (!run->outcome->ending)
		TRY(turn(run, err));
	return 0;
}

void run_capture(struct requests *requests, struct service *service, struct metrics *metrics,
		 const struct capture_observer *observer)
{
	struct pipeline *pipeline = requests->pipeline;
	const struct output_options *output = &pipeline->settings->output;
	struct run run = {
		pipeline->settings,
		pipeline,
		requests,
		requests->outcome,
		service,
		metrics,
		observer,
		.due = { .tick = TICK,
			 .checkpoint = next_multiple(0, output->checkpoint_ns),
			 .switching = next_multiple(0, output->triggers.interval_ns),
			 .interval =
				 output->overwrite ? NEVER : next_multiple(0, output->compact_ns),
			 .watchdog = next_multiple(0, service->watchdog_ns) },
	};
	struct error err;

	if (observer->begun)
		observer->begun();
	if (run_rounds(&run, &err) < 0)
		outcome_fail(run.outcome, &err);
	loop_unwatch(pipeline->loop, counters_fd(pipeline->counters));
	loop_unwatch(pipeline->loop, requests->control.fd);
	if (pipeline->embed)
		loop_unwatch(pipeline->loop, embed_fd(pipeline->embed));
	if (stacks_are_unwound(pipeline->stacks))
		loop_unwatch(pipeline->loop, stacks_fd(pipeline->stacks));
	if (pipeline->identifier)
		loop_unwatch(pipeline->loop, identify_stage_fd(pipeline->identifier));
}
