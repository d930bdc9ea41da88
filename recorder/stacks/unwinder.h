/* recorder/stacks/unwinder.h: the inside of the unwinding stage. unwind.c sets it up,
 * unwind_queue.c decides when a sample's turn has come, unwind_tasks.c follows the mappings, and
 * unwind_sample.c rewrites the sample. */
#pragma once
#include "recorder/stacks/unwind.h"
#include "recorder/stacks/unwind_tasks.h"
#include "recorder/tasks/timeline.h"

struct unwinder {
	struct stage stage;
	struct unwind_setup setup;
	struct schema schema; /* of what comes out */
	struct buf cache_folder;

	struct timeline queue; /* samples, and copies of the records for the table */
	size_t queue_bytes;    /* of the records that it still lists */
	uint64_t horizon;
	bool behind;               /* the last round gave way to draining */
	struct unwind_tasks tasks; /* at the time of the queue's first record */
	struct cfi_store store;
	uint64_t waiting_since; /* for the worker, or 0 */

	struct unwind_stats stats;
	struct buf out;
	uint64_t frames[UNWIND_DEPTH_MAX];
	_Alignas(8) uint8_t trimmed[RECORD_SIZE_MAX];
};

/* Marks a queued sample that was left only the top of its stack. The kernel never sets this bit. */
#define MISC_SHED PERF_RECORD_MISC_EXT_RESERVED

static inline struct unwinder *unwinder_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct unwinder, stage);
}

static inline bool unwinder_takes(const struct unwinder *unwinder, const struct schema_event *event)
{
	return event && event->attr.perf.sample_type !=
				unwinder->schema.events[event->index]->attr.perf.sample_type;
}

/* How much a sample may cost. */
enum effort {
	EFFORT_FULL,
	EFFORT_NO_WAITING, /* it ends at the first file that is not ready */
	EFFORT_LEAST,      /* and after a few frames */
};

/* Adds the sample to `out` with a call chain for its stack, or returns false if it has to wait for
 * the worker. The sample is known to parse. */
bool unwinder_rewrite(struct unwinder *unwinder, const struct perf_event_header *record,
		      enum effort effort);

int unwinder_records(struct stage *stage, const void *data, size_t size, struct error *err);
int unwinder_round(struct stage *stage, uint64_t horizon, struct error *err);
int unwinder_flush(struct stage *stage, struct error *err);
