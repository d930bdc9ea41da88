#include "recorder/engine/session.h"

/* A disk that cannot take even this much is found out before anything has been started or moved. */
static int write_first_checkpoint(struct session *session, struct error *err)
{
	struct writer *writer = output_writer(session->output);

	if (session->options->output.pipe)
		return 0;
	sideband_features(session->sideband, output_features(session->output));
	TRY(writer_checkpoint(writer, err));
	while (writer_is_checkpointing(writer) && !session->stalled) {
		session->stalled = !session_wait(session, NEVER, OUTPUT_GRACE);
		TRY(output_tend(session->output, err));
	}
	return 0;
}

int session_start(struct session *session, struct error *err)
{
	TRY(sideband_start(session->sideband, err));
	TRY(stacks_start(session->stacks, err));
	TRY(write_first_checkpoint(session, err));
	if (session->signal || session->stalled)
		return error_plain(err, EINTR, "stopped before the recording began");
	if (!session->options->capture.delay.delayed && session->target.kind == TARGET_CPUS)
		TRY(counters_enable(session->counters, NULL, err));
	session->started_ns = clock_ns(CLOCK_MONOTONIC);
	if (session->command.pid)
		TRY(command_start(&session->command, err));
	output_publish(session->output);
	return 0;
}

void session_stop(struct session *session, enum ending ending)
{
	if (!session->ending)
		session->ending = ending;
}

void session_fail(struct session *session, const struct error *err)
{
	if (!session->failure.code)
		session->failure = *err;
	session_stop(session, ENDING_FAILURE);
}

static int event_figures(struct session *session, struct figures *figures, struct error *err)
{
	const struct tally *tally = &figures->output.tally;

	figures->loss_is_exact = true;
	for (size_t i = 0; i < session->plan.count; i++) {
		const struct event *event = &session->plan.events[i];
		struct event_totals totals;

		TRY(counters_read(session->counters, i, &totals, err));
		figures->loss_is_exact &= totals.lost_known;
		*(event->tracking ? &figures->lost_sideband : &figures->lost_samples) +=
			totals.lost;
		if (!event->tracking)
			figures->events[figures->event_count++] =
				(struct event_figures){ event, totals, tally->samples[i] };
	}
	figures->lost = figures->loss_is_exact ? figures->lost_samples + figures->lost_sideband
					       : session->drain.lost_records;
	return 0;
}

int session_figures(struct session *session, struct figures *ret, struct error *err)
{
	*ret = (struct figures){
		.duration_ns =
			(session->stopped_ns ? session->stopped_ns : clock_ns(CLOCK_MONOTONIC)) -
			session->started_ns,
		.ending = session->ending,
		.uring = loop_kind(session->loop) == LOOP_URING,
		.compressed = session->options->output.compression,

		.file_is_valid = session->file_is_valid,
		.rings_overflowed = session->drain.loss_reports,
		.throttles = session->drain.throttles,
		.overwritten = session->flight ? flight_overwritten(session->flight) : 0,
		.hooks = session->hooks.counts,
		.events = calloc(session->plan.count, sizeof(*ret->events)),
	};
	figures_measure_self(ret);
	if (!ret->events || output_totals(session->output, &ret->output) < 0)
		return error_no_memory(err);
	return event_figures(session, ret, err);
}
