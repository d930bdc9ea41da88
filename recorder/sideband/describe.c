#include "recorder/sideband/describe.h"

#include <string.h>

#include "common/sideband_kinds.h"

#define BATCH_BYTES (64 * KIB)
#define NO_TASK UINT32_MAX

int describe_flush(struct describer *describer, struct error *err)
{
	struct buf *out = &describer->out;

	if (out->failed)
		return error_no_memory(err);

	int rc = out->size ? stage_records(describer->sink, out->data, out->size, err) : 0;

	buf_clear(out);
	return rc;
}

static int flush_if_full(struct describer *describer, struct error *err)
{
	return describer->out.size < BATCH_BYTES ? 0 : describe_flush(describer, err);
}

int describe_copy(struct describer *describer, const struct schema_event *event,
		  const struct perf_event_header *record, uint64_t time, struct error *err)
{
	struct buf *out = &describer->out;

	buf_add(out, record, record->size);
	if (!out->failed && event->trailer_time_back)
		memcpy(out->data + out->size - event->trailer_time_back, &time, sizeof(time));
	describer->count++;
	return flush_if_full(describer, err);
}

static void add(struct describer *describer, const struct task *task, uint64_t time,
		const void *fixed, size_t size, const char *text)
{
	struct record_origin origin = { task->process->leader.tid, task->tid, .time = time };

	record_add(&describer->out, describer->event, fixed, size, text, &origin);
	describer->count++;
}

/* A FORK of a process copies the parent's present mappings, unless `misc` is FORK_EXEC. */
static void add_fork_or_exit(struct describer *describer, const struct task *task, uint32_t type,
			     uint16_t misc, uint32_t parent, uint64_t time)
{
	struct task_record record = { { type, misc }, task->process->leader.tid,
				      parent,         task->tid,
				      parent,         time };

	if (describer->kinds & SIDEBAND_TASK)
		add(describer, task, time, &record, sizeof(record), NULL);
}

/* A FORK hands the parent's present name down, and evicts any other thread that has the parent's
 * id. Where either would mislead, the process is given no parent. */
static uint32_t safe_parent(const struct describer *describer, const struct task_table *table,
			    const struct process *process)
{
	const struct task *holder = task_table_task(table, process->parent), *task;

	if (holder && holder != &holder->process->leader)
		return NO_TASK;
	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (!task->named && (describer->kinds & SIDEBAND_COMM))
			return NO_TASK;
	return process->parent;
}

const struct space *describe_inheritance(const struct describer *describer,
					 const struct task_table *table,
					 const struct process *process)
{
	const struct process *parent =
		task_table_process(table, safe_parent(describer, table, process));

	if (!parent || !process->leader.forked || !(describer->kinds & SIDEBAND_TASK))
		return NULL;
	return space_covers(process->space, parent->space) ? parent->space : NULL;
}

/* All forks come before any name, so that no thread inherits one that it never had. */
static void add_tasks(struct describer *describer, const struct task_table *table,
		      const struct process *process, unsigned parts, uint64_t time)
{
	const struct task *leader = &process->leader, *task;

	if (leader->forked && !(parts & DESCRIBE_CLONED))
		add_fork_or_exit(describer, leader, PERF_RECORD_FORK,
				 parts & DESCRIBE_FROM_PARENT ? 0 : PERF_RECORD_MISC_FORK_EXEC,
				 safe_parent(describer, table, process), time);
	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (task->forked && task != leader)
			add_fork_or_exit(describer, task, PERF_RECORD_FORK,
					 PERF_RECORD_MISC_FORK_EXEC, leader->tid, time);
	TAILQ_FOREACH(task, &process->tasks, in_process) {
		struct comm_record comm = { { PERF_RECORD_COMM }, leader->tid, task->tid };

		if (task->named)
			add(describer, task, time, &comm, sizeof(comm), task->name);
		if (task->namespaces)
			add(describer, task, time, task->namespaces, task->namespaces->size, NULL);
	}
}

static void add_mapping(struct describer *describer, const struct process *process,
			const struct mapping *mapping, uint64_t time)
{
	struct mmap2_record record = { .header = { mapping->type, mapping->misc },
				       .pid = process->leader.tid,
				       .tid = process->leader.tid,
				       .start = mapping->start,
				       .length = mapping->end - mapping->start,
				       .offset = mapping->offset,
				       .prot = mapping->prot,
				       .flags = mapping->flags };

	memcpy((char *)&record + offsetof(struct mmap2_record, major), &mapping->file->identity,
	       sizeof(union file_identity));
	add(describer, &process->leader, time, &record,
	    mapping->type == PERF_RECORD_MMAP ? sizeof(struct mmap_record) : sizeof(record),
	    mapping->file->path);
}

int describe_process(struct describer *describer, const struct task_table *table,
		     const struct process *process, unsigned parts, uint64_t time,
		     struct error *err)
{
	const struct space *space = parts & DESCRIBE_MAPPINGS ? process->space : NULL;
	const struct space *inherited = parts & DESCRIBE_FROM_PARENT
						? describe_inheritance(describer, table, process)
						: NULL;
	const struct task *task;

	if (!inherited)
		parts &= ~(unsigned)DESCRIBE_FROM_PARENT;
	if (parts & DESCRIBE_TASKS)
		add_tasks(describer, table, process, parts, time);
	space_for_each(mapping, space) {
		/* The FORK gave the reader these, and JIT code keeps its maker's symbol file. */
		if (((parts & DESCRIBE_CLONED) && mapping->pid != process->leader.tid) ||
		    space_has(inherited, mapping))
			continue;
		add_mapping(describer, process, mapping, time);
		TRY(flush_if_full(describer, err));
	}
	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (task->exited && (parts & DESCRIBE_TASKS))
			add_fork_or_exit(describer, task, PERF_RECORD_EXIT, 0, process->parent,
					 time);
	return flush_if_full(describer, err);
}
