/* recorder/sideband/prune.h: the stage that writes a process only once it has a sample, and a
 * mapping only once a sample, a frame or a branch lies in it.
 * It needs nothing but the records: no /proc, and no live target. Samples pass at once, in the
 * order given. Sideband waits for the round whose horizon passes it, or for the flush, and may
 * leave with a later time. Records of time 0 take effect where they stand, as in perf.
 * Records of other types, a recorder's own among them, pass at once. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/host/modules.h"
#include "recorder/tasks/task_table.h"

struct prune_stats {
	uint64_t records_in, records_out; /* sideband of the types that are pruned */
	uint64_t left_out;                /* the difference, or 0 */
	uint64_t overflows;               /* times that the memory cap had records written out */
};

/* The sideband_kind of a record, or 0 for one that no option leaves out. */
unsigned record_sideband_kind(const struct perf_event_header *record);

/* Why a capture with these events must keep all its sideband, as words that can follow
 * "because", or NULL if it can be pruned. */
const char *prune_refusal(const struct schema *schema);

/* For one file. `schema` is borrowed, and must have no refusal. Free the stage by its `free` hook,
 * as stage_free_chain() does. */
int prune_stage_new(const struct schema *schema, struct stage *next, struct stage **ret,
		    struct error *err);

struct prune_stats prune_stage_stats(const struct stage *stage);

/* The rest is for a live capture. */

#define PRUNE_QUEUE_CAP (8 * MIB) /* of records that wait for their round */

/* Hears of executable mappings of files. `touched` means that a sample may lie in it. */
typedef void prune_mapping_fn(void *context, uint32_t pid, const struct mapping *mapping,
			      bool touched);

enum prune_touch {
	PRUNE_TOUCH_PAGES,     /* the mappings that a sample's addresses lie in */
	PRUNE_TOUCH_PROCESSES, /* every mapping of a process that has a sample */
	PRUNE_TOUCH_ALL,
};

struct prune_setup {
	const struct schema *schema;
	unsigned kinds; /* the sideband kinds to write; the others are dropped */
	bool keep_all;  /* prune nothing, but still open each segment with the table */

	/* Where samples go, to spare the stages in between a walk over them. It is `next`, or a
	 * stage that `next` leads to. */
	struct stage *samples;

	prune_mapping_fn *on_mapping; /* or NULL */
	void *context;
	enum prune_touch touch;
	struct modules *modules; /* with `on_mapping`: marked as samples touch them; or NULL */
	size_t table_cap, queue_cap;
	bool children_unseen; /* as in struct task_table */
	bool segmented;       /* stage_segment() will be called */
};

int prune_stage_open(const struct prune_setup *setup, struct stage *next, struct stage **ret,
		     struct error *err);

/* While held, rounds leave the table at its time, so that a scan of /proc can be put in there. */
void prune_stage_hold(struct stage *stage, bool held);

/* Applies a scan of /proc, and forgets the tasks that it lacks. */
int prune_stage_refresh(struct stage *stage, const void *data, size_t size, struct error *err);

const struct task_table *prune_stage_table(const struct stage *stage);

/* Whether the table has shed, or is unsure of, what only the present file then knows. */
bool prune_stage_needs_scan(const struct stage *stage);

/* Whether a process is known to have had no sample. */
bool prune_stage_never_sampled(const struct stage *stage, uint32_t pid);

/* Whether every task's name is kept, for tracepoints that name other tasks than the sampled one. */
bool prune_keeps_names(const struct schema *schema);
