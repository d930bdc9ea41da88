/* recorder/sideband/describe.h: turns what a task table has back into records, and remembers what
 * the reader of the file knows by them. The records bring it to the state that the whole history
 * would, for the processes and mappings that are asked for. */
#pragma once
#include "common/stage.h"
#include "recorder/tasks/task_table.h"

enum describe_part {
	DESCRIBE_TASKS = 1, /* FORK, COMM, NAMESPACES and EXIT */
	DESCRIBE_MAPPINGS = 2,
};

/* Collects records, and hands them to `sink` in batches. */
struct describer {
	struct task_table *table;         /* each process's notes start with a description */
	const struct schema_event *event; /* whose trailer new records get */
	unsigned kinds;                   /* the sideband kinds that may be written */
	unsigned kept;                    /* the parts whose records the owner always passes on */
	struct stage *sink;
	struct buf out;
	uint64_t count; /* of the records so far */
};

/* What the reader knows of a process. */
struct description {
	bool has_tasks; /* and the owner passes their later records on */
	bool whole;     /* the same for all its mappings */
	bool cloned;    /* the reader saw its real FORK, and so has its ancestors' JIT code */
	bool has_files, has_jit_code;
	struct space *mappings; /* unless it is whole, some or all of those that the reader has */
	uint64_t made_at;
	uint64_t changed_at; /* nothing is written for it with an earlier time */
};

static inline struct description *description_of(const struct process *process)
{
	return process_notes(process);
}

/* Frees it, and leaves it as for a process that the reader has not heard of. */
void description_reset(struct task_table *table, struct process *process);

/* Gives a process to a reader that does not know it, with all its mappings or none. `lender` is
 * NULL, or its parent: described, not changed after `time`, and passed by describe_can_inherit().
 */
int describe_process(struct describer *describer, struct process *process,
		     const struct process *lender, bool whole, uint64_t time, struct error *err);

/* Whether a FORK could hand the parent's mappings down, and give the process none where it has none
 * of its own. */
bool describe_can_inherit(const struct describer *describer, const struct process *process);

/* These add what the reader lacks of a described process: the mapping that `address` lies in; those
 * of anonymous code, which a child gets under its maker's pid only by a FORK; or all. */
int describe_address(struct describer *describer, struct process *process,
		     const struct mapping *mapping, uint64_t address, uint64_t time,
		     struct error *err);
int describe_jit_code(struct describer *describer, struct process *process, uint64_t time,
		      struct error *err);
int describe_whole(struct describer *describer, struct process *process, uint64_t time,
		   struct error *err);

/* Adds a mapping that came late with its own time, for the samples that have already gone by. */
int describe_straggler(struct describer *describer, struct process *process,
		       const struct mapping *mapping, uint64_t time, struct error *err);

/* The reader has been given the child's real FORK. */
void describe_note_fork(struct process *child, const struct process *parent);

/* The table has applied a record of the process, other than its birth. */
void describe_note_change(struct describer *describer, struct process *process,
			  const struct perf_event_header *record, uint64_t time);

/* Opens a file with the parts of a process that are kept. */
int describe_kept(struct describer *describer, struct process *process, struct error *err);

/* Adds a copy of a record, with `time` in its trailer. */
int describe_copy(struct describer *describer, const struct schema_event *event,
		  const struct perf_event_header *record, uint64_t time, struct error *err);

int describe_flush(struct describer *describer, struct error *err);
