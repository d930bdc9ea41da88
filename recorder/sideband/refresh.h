/* recorder/sideband/refresh.h: mends the task table from /proc after sideband was lost.
 * A worker scans while the table stands still, and the scan is put in at the time when it began.
 * The records since then follow it, so that they undo what it got wrong. */
#pragma once
#include "common/worker.h"
#include "recorder/sideband/prune.h"
#include "recorder/tasks/synth.h"

struct refresh_scan;

/* Set the first three, and zero the rest. */
struct refresh {
	struct stage *pruner;
	struct synth settings;
	bool known_only; /* scan only the table's processes, since all that is found gets written */

	bool wanted;    /* the owner sets this */
	uint64_t count; /* of the scans that were put in */
	struct worker *worker;
	struct refresh_scan *scan;
	uint64_t began;
	bool holding;
};

/* Call these around each round of the pruning stage. Before its flush, give `wait_ms`. */
int refresh_finish(struct refresh *refresh, int wait_ms, struct error *err);
int refresh_begin(struct refresh *refresh, struct error *err);

void refresh_done(struct refresh *refresh);
