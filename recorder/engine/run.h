/* recorder/engine/run.h: the capture loop. Each wake-up is one round, and checkpoints and switches
 * happen between rounds, when every ring has been drained. */
#pragma once
#include "recorder/engine/metrics.h"
#include "recorder/engine/requests.h"
#include "recorder/host/service.h"

/* How the caller follows a capture. Any member may be NULL. */
struct capture_observer {
	/* From here on the rings fill, so nothing that the caller does may block. */
	void (*begun)(void);

	/* Once a second. Returns whether to call `progress`, whose figures cost a read of each
	 * counter. */
	bool (*tick)(uint64_t elapsed_ns);
	void (*progress)(const struct figures *figures);

	/* Often, once the end has waited a second for the output. */
	void (*finishing)(uint64_t bytes_left);
};

/* Drains until something ends the capture. `metrics` may be NULL. */
void run_capture(struct requests *requests, struct service *service, struct metrics *metrics,
		 const struct capture_observer *observer);
