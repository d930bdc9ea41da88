#include "recorder/tasks/task_table.h"

#include <string.h>
#include <sys/mman.h>

void task_table_init(struct task_table *table)
{
	*table = (struct task_table){ 0 };
	TAILQ_INIT(&table->lingering);
}

static void stop_lingering(struct task_table *table, struct task *task)
{
	if (!task->lingering)
		return;
	TAILQ_REMOVE(&table->lingering, task, in_lingering);
	table->lingering_count--;
	task->lingering = false;
}

static void linger(struct task_table *table, struct task *task)
{
	if (task->lingering || task->expired)
		return;
	TAILQ_INSERT_TAIL(&table->lingering, task, in_lingering);
	table->lingering_count++;
	task->lingering = true;
}

/* A setuid exec reports an EXIT and lives on, and a thread that execs takes its leader's place. */
static void revive(struct task_table *table, struct task *task)
{
	stop_lingering(table, task);
	task->exited = task->expired = false;
	task->marked = true;
}

static void unlink_task(struct task_table *table, struct task *task)
{
	stop_lingering(table, task);
	hashmap_remove(&table->tasks, task->tid);
	TAILQ_REMOVE(&task->process->tasks, task, in_process);
	free(task->namespaces);
}

static void release_process(struct task_table *table, struct process *process)
{
	if (table->free_notes)
		table->free_notes(table, process);
	space_release(&table->pool, &process->space);
}

static void remove_process(struct task_table *table, struct process *process)
{
	for (struct task *task = TAILQ_NEXT(&process->leader, in_process), *next; task;
	     task = next) {
		next = TAILQ_NEXT(task, in_process);
		unlink_task(table, task);
		free(task);
	}
	unlink_task(table, &process->leader);
	release_process(table, process);
	free(process);
}

/* A leader takes its process along: its id is in use for as long as any of its threads is. */
static void remove_task(struct task_table *table, struct task *task)
{
	struct process *process = task->process;

	if (task == &process->leader) {
		remove_process(table, process);
		return;
	}
	unlink_task(table, task);
	free(task);
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every task has a process */
	if (process->leader.expired && !TAILQ_NEXT(&process->leader, in_process))
		remove_process(table, process);
}

static void forget_oldest(struct task_table *table)
{
	while (table->lingering_count > TASKS_LINGERING) {
		struct task *task = TAILQ_FIRST(&table->lingering);

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed task has left the list */
		stop_lingering(table, task);
		if (task == &task->process->leader && TAILQ_NEXT(task, in_process))
			task->expired = true;
		else
			remove_task(table, task);
	}
}

void task_table_done(struct task_table *table)
{
	hashmap_for_each(slot, &table->tasks) {
		struct task *task = slot->value;

		free(task->namespaces);
		if ((void *)task == task->process)
			release_process(table, task->process);
		free(task); /* a leader is the start of its process */
	}
	hashmap_done(&table->tasks);
	hashmap_done(&table->pool.files);
}

static bool link_task(struct task_table *table, struct process *process, struct task *task,
		      uint32_t tid)
{
	if (hashmap_put(&table->tasks, tid, task) < 0)
		return false;
	*task = (struct task){ .tid = tid, .marked = true, .process = process };
	TAILQ_INSERT_TAIL(&process->tasks, task, in_process);
	return true;
}

static void free_id(struct task_table *table, uint32_t tid)
{
	struct task *holder = task_table_task(table, tid);

	if (holder)
		remove_task(table, holder);
}

static struct process *get_process(struct task_table *table, uint32_t pid)
{
	struct process *process = task_table_process(table, pid);

	if (process)
		return process;
	free_id(table, pid);
	process = calloc(1, sizeof(*process) + table->notes_size);
	if (!process)
		return NULL;
	TAILQ_INIT(&process->tasks);
	if (link_task(table, process, &process->leader, pid))
		return process;
	free(process);
	return NULL;
}

/* Finds or adds a task, which is alive. */
static struct task *get_task(struct task_table *table, uint32_t pid, uint32_t tid)
{
	struct task *task = task_table_task(table, tid);

	if (task && task->process->leader.tid == pid) {
		revive(table, task);
		return task;
	}
	free_id(table, tid);

	struct process *process = get_process(table, pid);

	if (!process || pid == tid)
		return process ? &process->leader : NULL;
	task = malloc(sizeof(*task));
	if (task && link_task(table, process, task, tid))
		return task;
	free(task);
	return NULL;
}

static int apply_fork(struct task_table *table, const struct task_record *record)
{
	if (table->forks_unseen)
		return get_task(table, record->pid, record->tid) ? 0 : -ENOMEM;

	bool synthesized = record->header.misc & PERF_RECORD_MISC_FORK_EXEC;

	free_id(table, record->tid);

	struct task *task = get_task(table, record->pid, record->tid);
	const struct task *parent = task_table_task(table, record->ptid);

	if (!task)
		return -ENOMEM;

	struct process *process = task->process;

	task->forked = true;
	task->born_at = record->time;
	if (task == &process->leader)
		process->parent = record->ppid;
	if (parent && parent != task && parent->process->leader.tid == record->ppid) {
		memcpy(task->name, parent->name, sizeof(task->name));
		task->named = parent->named;
	}

	const struct process *source = task_table_process(table, record->ppid);

	if (source && source != process && task == &process->leader && !synthesized) {
		process->space = space_share(source->space);
		process->inherited = source->inherited + source->grown;
		process->anonymous_code = source->anonymous_code;
		process->partial = source->partial;
	}
	return 0;
}

static int apply_fork_and_watch(struct task_table *table, const struct task_record *record)
{
	TRY(apply_fork(table, record));
	if (table->children_unseen && !(record->header.misc & PERF_RECORD_MISC_FORK_EXEC))
		linger(table, task_table_task(table, record->tid));
	return 0;
}

static void apply_exit(struct task_table *table, const struct task_record *record)
{
	struct task *task = task_table_task(table, record->tid);

	if (!task)
		return;
	task->exited = true;
	linger(table, task);
}

static void begin_image(struct task_table *table, struct process *process)
{
	/* A thread that execs never reports the end of its old id. */
	for (struct task *task = &process->leader; (task = TAILQ_NEXT(task, in_process));)
		linger(table, task);
	if (!table->keep_old_image) {
		space_release(&table->pool, &process->space);
		process->grown = process->inherited = 0;
	}
	process->anonymous_code = process->partial = false;
}

static int apply_comm(struct task_table *table, const struct comm_record *record)
{
	struct task *task = get_task(table, record->pid, record->tid);

	if (!task)
		return -ENOMEM;
	memset(task->name, 0, sizeof(task->name));
	memcpy(task->name, record->name, strnlen(record->name, sizeof(task->name) - 1));
	task->named = true;
	if ((record->header.misc & PERF_RECORD_MISC_COMM_EXEC) && record->pid == record->tid)
		begin_image(table, task->process);
	return 0;
}

static int apply_mapping(struct task_table *table, const struct mmap_record *record, uint64_t time)
{
	struct task *task = get_task(table, record->pid, record->tid);

	if (!task)
		return -ENOMEM;

	struct process *process = task->process;
	size_t before = table->pool.bytes;
	const struct mapping *mapping =
		space_map(&table->pool, &process->space, &record->header, time);

	process->grown = MAX(process->grown + table->pool.bytes, before) - before;
	if (mapping && mapping->file->anonymous && (mapping->prot & PROT_EXEC))
		process->anonymous_code = true;
	return table->pool.failed ? -ENOMEM : 0;
}

static int apply_namespaces(struct task_table *table, const struct comm_record *record, size_t size)
{
	struct task *task = get_task(table, record->pid, record->tid);
	struct perf_event_header *copy = task ? realloc(task->namespaces, size) : NULL;

	if (!copy)
		return -ENOMEM;
	task->namespaces = memcpy(copy, record, size);
	copy->size = (uint16_t)size;
	return 0;
}

bool task_table_takes(const struct schema_event *event, const struct perf_event_header *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER &&
		       record_is_whole(event, record);
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return record_is_whole(event, record);
	case PERF_RECORD_NAMESPACES: {
		size_t body = event ? record->size - event->trailer_size : 0;

		return body >= sizeof(struct comm_record) && body <= KIB;
	}
	default:
		return false;
	}
}

bool task_record_is_outside(const struct perf_event_header *record)
{
	/* Some recorders name the idle task. */
	return !task_record_pid(record) && (record->type != PERF_RECORD_COMM ||
					    strncmp(((const struct comm_record *)record)->name,
						    "swapper", strlen("swapper")) != 0);
}

static int name_outside(struct task_table *table)
{
	struct task *task = get_task(table, 0, 0);

	if (!task)
		return -ENOMEM;
	memcpy(task->name, OUTSIDE_NAME, sizeof(OUTSIDE_NAME));
	task->named = true;
	return 0;
}

int task_table_apply(struct task_table *table, const struct schema_event *event,
		     const struct perf_event_header *record)
{
	const void *body = record;

	if (task_record_is_outside(record))
		TRY(name_outside(table));
	else if (record->type == PERF_RECORD_FORK)
		TRY(apply_fork_and_watch(table, body));
	else if (record->type == PERF_RECORD_EXIT)
		apply_exit(table, body);
	else if (record->type == PERF_RECORD_COMM)
		TRY(apply_comm(table, body));
	else if (record->type == PERF_RECORD_NAMESPACES)
		TRY(apply_namespaces(table, body, record->size - event->trailer_size));
	else
		TRY(apply_mapping(table, body, record_time(event, record)));
	forget_oldest(table);
	return 0;
}

struct process *task_table_next(const struct task_table *table, struct hashmap_slot **cursor)
{
	while ((*cursor = hashmap_next(&table->tasks, *cursor))) {
		struct task *task = (*cursor)->value;

		if (task == &task->process->leader)
			return task->process;
	}
	return NULL;
}

struct process *task_table_expect(struct task_table *table, uint32_t pid)
{
	struct process *process = task_table_process(table, pid);

	if (process)
		return process;
	process = get_process(table, pid);
	if (process) {
		linger(table, &process->leader);
		forget_oldest(table);
	}
	return process;
}

void task_table_shed(struct task_table *table, struct process *process)
{
	space_release(&table->pool, &process->space);
	process->grown = process->inherited = 0;
	process->partial = true;
}

bool process_has_ended(const struct process *process)
{
	const struct task *task;

	TAILQ_FOREACH(task, &process->tasks, in_process)
		if (!task->lingering && !task->expired)
			return false;
	return true;
}

int task_table_shrink(struct task_table *table, size_t cap, task_table_shed_fn *before,
		      void *context, struct error *err)
{
	size_t goal = table->pool.bytes > cap ? cap - cap / 8 : cap;

	/* The first pass takes only the dead. Each later one lowers the size that is let stay. */
	for (size_t spared = SIZE_MAX; table->pool.bytes > goal && spared;
	     spared = MIN(spared, cap) / 2) {
		struct hashmap_slot *cursor = NULL;
		struct process *process;

		while (table->pool.bytes > goal && (process = task_table_next(table, &cursor))) {
			if (!process->space || (process->grown + process->inherited + 1 < spared &&
						!process_has_ended(process)))
				continue;
			if (before)
				TRY(before(context, process, err));
			task_table_shed(table, process);
		}
	}
	return 0;
}

void task_table_unmark(struct task_table *table)
{
	hashmap_for_each(slot, &table->tasks)
		((struct task *)slot->value)->marked = !slot->key; /* /proc never lists 0 */
}

void task_table_sweep(struct task_table *table)
{
	hashmap_for_each(slot, &table->tasks)
		if (!((struct task *)slot->value)->marked)
			linger(table, slot->value);
	forget_oldest(table);
}
