/* recorder/stacks/unwinder.h: the inside of the unwinding stage. unwind.c sets it up,
 * unwind_queue.c decides when a sample's turn has come, unwind_tasks.c follows the mappings, and
 * unwind_sample.c rewrites the sample. */
#pragma once
#include "recorder/stacks/unwind.h"
#include "recorder/tasks/task_table.h"
#include "recorder/tasks/timeline.h"

struct unwinder {
	struct stage stage, preloader;
	struct unwind_setup setup;
	struct schema schema; /* of what comes out */
	struct buf cache_folder;

	struct timeline queue; /* samples, and copies of the records for the table */
	size_t queue_bytes;    /* of the records that it still lists */
	uint64_t horizon;
	bool behind;             /* the last round gave way to draining */
	struct task_table table; /* at the time of the queue's first record */
	struct cfi_store store;
	uint64_t waiting_since; /* for the worker, or 0 */
	uint32_t doubts;        /* times that sideband was lost */
	uint64_t doubted_at;    /* the horizon at the latest */
	bool scanning;

	struct unwind_stats stats;
	struct buf out;
	uint64_t frames[UNWIND_DEPTH_MAX];
	_Alignas(8) uint8_t trimmed[RECORD_SIZE_MAX];
};

/* Marks a queued sample that was left only the top of its stack. The kernel never sets this bit. */
#define MISC_SHED PERF_RECORD_MISC_EXT_RESERVED

/* What the stage keeps in a process's notes. */
#define NOTE_IN_EXEC(process) ((process)->notes.written_in)    /* it has not run since its exec */
#define NOTE_CHECKED_IN(process) ((process)->notes.sampled_in) /* `doubts` at its last scan */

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

int unwinder_apply(struct unwinder *unwinder, const struct perf_event_header *record,
		   struct error *err);

/* Has the process's mappings read again if they are in doubt. Returns whether to wait for that. */
bool unwinder_is_checking(struct unwinder *unwinder, const struct record_origin *sample);

int unwinder_records(struct stage *stage, const void *data, size_t size, struct error *err);
int unwinder_round(struct stage *stage, uint64_t horizon, struct error *err);
int unwinder_flush(struct stage *stage, struct error *err);
