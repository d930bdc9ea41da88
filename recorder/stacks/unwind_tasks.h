/* recorder/stacks/unwind_tasks.h: the mappings that samples are unwound, or named, with.
 * This is a task table apart from the pruner's, because the two stand at different moments: this
 * one waits with a sample whose file is being read, and the pruner's is behind it by all that the
 * flight recorder holds. It also has the mappings that the options leave out of the file. */
#pragma once
#include "common/stage.h"
#include "common/worker.h"
#include "recorder/tasks/task_table.h"

struct unwind_tasks {
	struct stage preloader; /* takes in synthesized records, and hands them to any `next` */
	const struct schema *schema;
	struct task_table table;
	uint32_t losses;       /* times that sideband was lost */
	uint64_t lost_at;      /* the horizon at the latest */
	uint64_t next_restore; /* the earliest time to read a process that the table has shed */
	bool scanning;
};

/* What is kept for each process. */
struct unwind_notes {
	bool in_exec;        /* it has not run since its exec */
	uint32_t scanned_in; /* `losses` at its last scan */
};

static inline struct unwind_notes *unwind_notes(const struct process *process)
{
	return process_notes(process);
}

/* `schema` is borrowed. The struct may not be moved. */
void unwind_tasks_init(struct unwind_tasks *tasks, const struct schema *schema);
void unwind_tasks_done(struct unwind_tasks *tasks);

/* Applies a record that the table takes. */
int unwind_tasks_apply(struct unwind_tasks *tasks, const struct perf_event_header *record,
		       struct error *err);

/* Sideband newer than `horizon` was lost. */
void unwind_tasks_lost(struct unwind_tasks *tasks, uint64_t horizon);

/* For a live capture: has `worker` read the sample's process from /proc if the table may lack some
 * of its mappings. Returns whether to wait for that. */
bool unwind_tasks_rescan(struct unwind_tasks *tasks, const struct record_origin *sample,
			 struct worker *worker);
