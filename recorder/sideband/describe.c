#include "recorder/sideband/describe.h"

#include <string.h>
#include <sys/mman.h>

#include "common/sideband_kinds.h"

#define BATCH_BYTES (64 * KIB)
#define NO_TASK UINT32_MAX

int describe_flush(struct describer *describer, struct error *err)
{
	return stage_pass(describer->sink, &describer->out, err);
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

/* A FORK of a process copies the parent's present mappings, unless `misc` is FORK_EXEC. Readers
 * sort by the trailer's time, so its body can keep the real one. */
static void add_fork_or_exit(struct describer *describer, const struct task *task, uint32_t type,
			     uint16_t misc, uint32_t parent, uint64_t time)
{
	struct task_record record = {
		{ type, misc }, task->process->leader.tid,
		parent,         task->tid,
		parent,         type == PERF_RECORD_FORK ? task->born_at : time
	};

	if (describer->kinds & SIDEBAND_TASK)
		add(describer, task, time, &record, sizeof(record), NULL);
}

/* A FORK hands the parent's present name down, and evicts any other thread that has the parent's
 * id. Where either would mislead, the process is given no parent. */
static uint32_t safe_parent(const struct describer *describer, const struct process *process)
{
	const struct task *holder = task_table_task(describer->table, process->parent), *task;

	if (holder && holder != &holder->process->leader)
		return NO_TASK;
	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (!task->named && (describer->kinds & SIDEBAND_COMM))
			return NO_TASK;
	return process->parent;
}

bool describe_can_inherit(const struct describer *describer, const struct process *process)
{
	const struct process *parent =
		task_table_process(describer->table, safe_parent(describer, process));

	return parent && parent->space && process->leader.forked &&
	       (describer->kinds & SIDEBAND_TASK) && space_covers(process->space, parent->space);
}

/* All forks come before any name, so that no thread inherits one that it never had. */
static void add_tasks(struct describer *describer, const struct process *process, bool inherits,
		      uint64_t time)
{
	const struct task *leader = &process->leader, *task;

	if (leader->forked && !description_of(process)->cloned)
		add_fork_or_exit(describer, leader, PERF_RECORD_FORK,
				 inherits ? 0 : PERF_RECORD_MISC_FORK_EXEC,
				 safe_parent(describer, process), time);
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

static void add_exits(struct describer *describer, const struct process *process, uint64_t time)
{
	const struct task *task;

	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (task->exited)
			add_fork_or_exit(describer, task, PERF_RECORD_EXIT, 0, process->parent,
					 time);
}

/* Newer perf forgets a thread at its EXIT, and a record that names it makes a new one, with new
 * mappings if it is the leader. Returns the leader if all have exited. */
static const struct task *living_task(const struct process *process)
{
	const struct task *task;

	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (!task->exited)
			return task;
	return &process->leader;
}

static bool is_jit_code(const struct mapping *mapping)
{
	return mapping->file->anonymous && (mapping->prot & PROT_EXEC);
}

static bool is_file(const struct mapping *mapping)
{
	return !mapping->file->anonymous;
}

static int add_mapping(struct describer *describer, const struct process *process,
		       const struct mapping *mapping, uint64_t time, struct error *err)
{
	struct description *known = description_of(process);

	/* Written again, it would be looked up in this process's symbol file and not its maker's.
	 */
	if (known->cloned && is_jit_code(mapping) && mapping->pid != process->leader.tid)
		return 0;

	const struct task *task = living_task(process);
	struct mmap2_record record;
	size_t size = mapping_to_record(mapping, process->leader.tid, task->tid, &record);

	add(describer, task, time, &record, size, mapping->file->path);
	if (!known->whole && !space_put(&describer->table->pool, &known->mappings, mapping))
		return error_no_memory(err);
	return flush_if_full(describer, err);
}

/* Adds the mappings that the reader lacks, of those that `wanted` picks, or of all. */
static int add_missing(struct describer *describer, const struct process *process,
		       bool (*wanted)(const struct mapping *), uint64_t time, struct error *err)
{
	space_for_each(mapping, process->space)
		if ((!wanted || wanted(mapping)) &&
		    !space_has(description_of(process)->mappings, mapping))
			TRY(add_mapping(describer, process, mapping, time, err));
	return 0;
}

static int add_all(struct describer *describer, struct process *process, uint64_t time,
		   struct error *err)
{
	description_of(process)->whole = true;
	if (!(describer->kept & DESCRIBE_MAPPINGS))
		TRY(add_missing(describer, process, NULL, time, err));
	space_release(&describer->table->pool, &description_of(process)->mappings);
	return 0;
}

void description_reset(struct task_table *table, struct process *process)
{
	space_release(&table->pool, &description_of(process)->mappings);
	*description_of(process) = (struct description){ 0 };
}

static struct space *share_known(const struct process *process)
{
	const struct description *known = description_of(process);

	return space_share(known->whole ? process->space : known->mappings);
}

int describe_process(struct describer *describer, struct process *process,
		     const struct process *lender, bool whole, uint64_t time, struct error *err)
{
	struct description *known = description_of(process);
	bool tasks = !(describer->kept & DESCRIBE_TASKS);

	known->has_tasks = true;
	known->made_at = known->changed_at = time;
	if (lender)
		known->mappings = share_known(lender);
	if (tasks)
		add_tasks(describer, process, lender, time);
	if (whole)
		TRY(add_all(describer, process, time, err));
	if (tasks)
		add_exits(describer, process, time);
	return flush_if_full(describer, err);
}

/* Ends an addition that began when the count was `count_before`. A mapping has brought a dead
 * process back to life for the reader. */
static int end_addition(struct describer *describer, const struct process *process,
			uint64_t count_before, uint64_t time, struct error *err)
{
	if (describer->count == count_before)
		return 0;
	description_of(process)->changed_at = MAX(description_of(process)->changed_at, time);
	if (living_task(process)->exited)
		add_fork_or_exit(describer, &process->leader, PERF_RECORD_EXIT, 0, process->parent,
				 time);
	return flush_if_full(describer, err);
}

/* Whether an address in both resolves alike. */
static bool is_equivalent(const struct mapping *a, const struct mapping *b)
{
	return a->file == b->file && a->start - a->offset == b->start - b->offset &&
	       a->pid == b->pid && a->prot == b->prot && a->flags == b->flags;
}

/* Readers tell a JIT's runtime, and a 32-bit vDSO from their own, by the process's files. */
static bool needs_files(const struct mapping *mapping)
{
	return is_jit_code(mapping) ||
	       (mapping->end <= 4 * GIB && !strcmp(mapping->file->path, "[vdso]"));
}

int describe_address(struct describer *describer, struct process *process,
		     const struct mapping *mapping, uint64_t address, uint64_t time,
		     struct error *err)
{
	struct description *known = description_of(process);
	const struct mapping *had = space_find(known->mappings, address);
	uint64_t count = describer->count;

	if (known->whole)
		return 0;
	time = MAX(time, known->changed_at);
	if (!known->has_files && needs_files(mapping)) {
		known->has_files = true;
		TRY(add_missing(describer, process, is_file, time, err));
		had = space_find(known->mappings, address);
	}
	if (!had || !is_equivalent(had, mapping))
		TRY(add_mapping(describer, process, mapping, time, err));
	return end_addition(describer, process, count, time, err);
}

int describe_jit_code(struct describer *describer, struct process *process, uint64_t time,
		      struct error *err)
{
	struct description *known = description_of(process);
	uint64_t count = describer->count;

	if (known->whole || known->has_jit_code)
		return 0;
	known->has_jit_code = true;
	time = MAX(time, known->changed_at);
	TRY(add_missing(describer, process, is_jit_code, time, err));
	return end_addition(describer, process, count, time, err);
}

int describe_whole(struct describer *describer, struct process *process, uint64_t time,
		   struct error *err)
{
	uint64_t count = describer->count;

	if (description_of(process)->whole)
		return 0;
	time = MAX(time, description_of(process)->changed_at);
	TRY(add_all(describer, process, time, err));
	return end_addition(describer, process, count, time, err);
}

int describe_straggler(struct describer *describer, struct process *process,
		       const struct mapping *mapping, uint64_t time, struct error *err)
{
	const struct description *known = description_of(process);

	if (!known->has_tasks || known->whole)
		return 0;
	return add_mapping(describer, process, mapping, MAX(time, known->made_at), err);
}

void describe_note_fork(struct process *child, const struct process *parent)
{
	description_of(child)->cloned = true;
	description_of(child)->mappings = share_known(parent);
}

void describe_note_change(struct describer *describer, struct process *process,
			  const struct perf_event_header *record, uint64_t time)
{
	struct description *known = description_of(process);

	known->changed_at = MAX(known->changed_at, time);
	if (record_is_mapping(record))
		known->has_jit_code = false;
	if (!record_is_exec(record))
		return;
	known->has_files = false;
	/* perf keeps mappings across an exec that it is told of, but samply drops them. */
	if (known->has_tasks || describer->kept)
		space_release(&describer->table->pool, &known->mappings);
}

int describe_kept(struct describer *describer, struct process *process, struct error *err)
{
	if (!describer->kept)
		return 0;
	add_tasks(describer, process, false, 0);
	if (describer->kept & DESCRIBE_MAPPINGS) {
		description_of(process)->whole = true;
		TRY(add_missing(describer, process, NULL, 0, err));
	}
	add_exits(describer, process, 0);
	return flush_if_full(describer, err);
}
