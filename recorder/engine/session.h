/* recorder/engine/session.h: the state of one recording, shared by the files that set it up
 * (setup.c), run it (run.c, requests.c) and end it (ending.c). The main thread owns it. */
#pragma once
#include "recorder/counters/counters.h"
#include "recorder/engine/control.h"
#include "recorder/engine/drain.h"
#include "recorder/engine/figures.h"
#include "recorder/engine/flight.h"
#include "recorder/engine/metrics.h"
#include "recorder/host/command.h"
#include "recorder/host/service.h"
#include "recorder/options/record_options.h"
#include "recorder/output/output.h"

struct session {
	const struct record_options *options;
	struct signals signals;
	struct service service;
	struct control control;
	struct target target;
	struct plan plan;
	struct command command;
	struct loop *loop;
	struct counters *counters;
	struct hooks hooks;
	struct metrics *metrics;

	/* The way of a record, in order. */
	struct drain drain;
	struct stage switch_watch;
	struct stacks *stacks;
	struct flight *flight;
	struct sideband *sideband;
	struct output *output;

	uint64_t started_ns, stopped_ns;
	enum ending ending; /* ENDING_NONE while it runs */
	int signal;         /* the first that asked lrec to end, or 0 */
	uint64_t signalled_ns;
	bool switch_wanted, refresh_wanted, control_waiting;
	struct error failure; /* the first; its code is 0 without one */
	bool stalled;         /* writes are still in flight, and were given up on */
	bool file_is_valid;

	uint64_t *losses_written; /* by plan index: what LOST_SAMPLES records have said so far */
	uint64_t sideband_lost;
};

/* Opens all that the recording needs. Nothing is sampled, run or replaced yet. On failure too,
 * call session_close(). */
int session_open(struct session *session, const struct record_options *options, struct error *err);

/* Writes a first valid file, starts the events and the command, and gives the file its name. */
int session_start(struct session *session, struct error *err);

/* Drains until something ends the recording. */
void session_run(struct session *session);

/* Stops the events and the command, and finishes the file. */
void session_end(struct session *session);

/* Free the result with figures_done(). */
int session_figures(struct session *session, struct figures *ret, struct error *err);

void session_close(struct session *session);

/* For the session's own files. */

#define NEVER UINT64_MAX
#define OUTPUT_GRACE (4 * NS_PER_SEC) /* after a signal, so that lrec is gone within 5 s */

/* Waits once. Returns false instead when the deadline, or the grace after a signal, has passed. */
bool session_wait(struct session *session, uint64_t deadline, uint64_t signal_grace);

/* The first reason to stop is the one that counts. */
void session_stop(struct session *session, enum ending ending);
void session_fail(struct session *session, const struct error *err);
int session_watch_signals(struct session *session, struct error *err);
int session_watch_control(struct session *session, struct error *err);
void session_obey_control(struct session *session);
int session_check_file_limit(struct session *session, struct error *err);
int session_drain(struct session *session, uint64_t budget, struct error *err);

/* Writes what each event has lost since the last call, and brings the features up to date. */
int session_close_file(struct session *session, struct error *err);
