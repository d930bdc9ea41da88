/* recorder/engine/requests.h: what signals and the control channel ask of a capture, and waiting in
 * a way that a signal can cut short. */
#pragma once
#include "recorder/engine/control.h"
#include "recorder/engine/pipeline.h"
#include "recorder/host/command.h"

#define NEVER UINT64_MAX
#define OUTPUT_GRACE (4 * NS_PER_SEC) /* after a signal, so that lrec is gone within 5 s */

struct requests {
	/* What they act on. */
	struct outcome *outcome;
	struct pipeline *pipeline;
	struct command *command;

	struct signals signals;
	struct control control;
	bool control_waiting; /* requests_obey_control() has work */
};

int requests_watch_signals(struct requests *requests, struct error *err);
int requests_watch_control(struct requests *requests, struct error *err);
void requests_obey_control(struct requests *requests);

/* Waits once. Returns false instead when the deadline, or the grace after a signal, has passed. */
bool requests_wait(struct requests *requests, uint64_t deadline, uint64_t signal_grace);
