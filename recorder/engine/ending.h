/* recorder/engine/ending.h: from the decision to stop to a finished file. Once a signal has
 * come, it waits only for an output that makes progress, and not past a second signal. */
#pragma once
#include "recorder/engine/run.h"

/* The events are stopped already. Ends the command, finishes the file, and waits for the hooks. */
void end_capture(struct requests *requests, const struct capture_observer *observer);
