/* recorder/counters/untold_loss.h: loss at the very end, on a kernel without PERF_FORMAT_LOST.
 * Such a kernel tells of loss only before the next record that fits in the ring. So where a ring
 * may have been full at its last record, lrec goes to the ring's CPU, and causes one more. */
#pragma once
#include "recorder/counters/ring.h"

/* Notes which rings may have been full since the last call. Call it after each round. */
void untold_loss_watch(struct ring *rings, size_t count);

/* Adds to `sum` what the rings have lost and not told, and returns whether that is known of all.
 * They must be stopped and drained, and are left so. `like` has their clock. */
bool untold_loss_collect(struct ring *rings, size_t count, const struct perf_event_attr *like,
			 uint64_t *sum);
