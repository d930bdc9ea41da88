/* recorder/engine/ending.h: from the decision to stop to a finished file, with every wait bounded
 * once a signal has come. */
#pragma once
#include "recorder/engine/requests.h"

/* The events are stopped already. Ends the command, finishes the file, and waits for the hooks. */
void end_capture(struct requests *requests);
