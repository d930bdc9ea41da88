/* recorder/sideband/describe.h: turns a process in the task table back into records.
 * They carry one time, and bring a reader to the state that the whole history would. */
#pragma once
#include "common/stage.h"
#include "recorder/tasks/task_table.h"

/* Collects records, and hands them to `sink` in batches. */
struct describer {
	const struct schema_event *event; /* whose trailer new records get */
	unsigned kinds;                   /* the sideband kinds that may be written */
	struct stage *sink;
	struct buf out;
	uint64_t count; /* of the records so far */
};

enum describe_part {
	DESCRIBE_TASKS = 1, /* FORK, COMM, NAMESPACES and EXIT */
	DESCRIBE_MAPPINGS = 2,
	/* The reader saw this process's real FORK with the parent's mappings in place. */
	DESCRIBE_CLONED = 4,
	/* The reader has the parent's mappings as the table does, so a FORK may hand them down. */
	DESCRIBE_FROM_PARENT = 8,
};

int describe_process(struct describer *describer, const struct task_table *table,
		     const struct process *process, unsigned parts, uint64_t time,
		     struct error *err);

/* What DESCRIBE_FROM_PARENT would hand down: the parent's mappings, or NULL if that would give the
 * process one where it has none of its own. */
const struct space *describe_inheritance(const struct describer *describer,
					 const struct task_table *table,
					 const struct process *process);

/* Adds a copy of a record, with `time` in its trailer. */
int describe_copy(struct describer *describer, const struct schema_event *event,
		  const struct perf_event_header *record, uint64_t time, struct error *err);

int describe_flush(struct describer *describer, struct error *err);
