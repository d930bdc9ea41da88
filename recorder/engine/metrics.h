/* recorder/engine/metrics.h: a Prometheus text file, replaced atomically by a worker.
 * A file that cannot be written is said once, and does not end the recording. */
#pragma once
#include "recorder/engine/figures.h"

struct metrics;

/* `path` is borrowed. */
int metrics_new(const char *path, struct metrics **ret, struct error *err);
void metrics_free(struct metrics *metrics); /* takes NULL */

/* Does nothing while the last update is still being written. If the capture's own figures are as
 * they were, the file is rewritten only once a minute, so that an idle capture wakes no worker. */
void metrics_update(struct metrics *metrics, const struct figures *figures);

/* The last update. Returns false if it is still being written after some seconds. */
bool metrics_finish(struct metrics *metrics, const struct figures *figures);
