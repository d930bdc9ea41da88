/* recorder/engine/requests.h: what signals and the control channel ask of a capture, and waiting in
 * a way that a signal can cut short. */
#pragma once
#include "recorder/engine/control.h"
#include "recorder/engine/pipeline.h"
#include "recorder/host/command.h"

#define NEVER UINT64_MAX
#define OUTPUT_GRACE (4 * NS_PER_SEC) /* after a signal, for an output that makes no progress */

struct requests {
	/* What they act on. */
	struct outcome *outcome;
	struct pipeline *pipeline;
	struct command *command;

	struct signals signals;
	struct control control;
	bool control_waiting; /* requests_obey_control() has work */

	uint64_t grace_began_ns; /* at the signal, or at the output's last progress since */
	bool hears_second_signal, signalled_twice;
};

int requests_watch_signals(struct requests *requests, struct error *err);
int requests_watch_control(struct requests *requests, struct error *err);
void requests_obey_control(struct requests *requests);

/* Waits once, for `most_ns` or NEVER. Returns false instead when the grace after a signal has
 * passed, or a second signal has come. */
bool requests_wait(struct requests *requests, uint64_t most_ns, uint64_t signal_grace);

/* Starts the grace afresh, if a signal has come. */
void requests_renew_grace(struct requests *requests);
