#include "recorder/stacks/unwind_tasks.h"

#include "common/shortage.h"
#include "common/sideband_kinds.h"
#include "recorder/tasks/synth.h"

/* Living processes that overfill the table would push each other out at every sample. */
#define RESTORE_INTERVAL_NS NS_PER_SEC

struct process_scan {
	struct job job;
	struct unwind_tasks *tasks;
	struct schema_event event; /* a copy, so that the worker can be left behind */
	struct synth synth;
	uint32_t pid;
};

int unwind_tasks_apply(struct unwind_tasks *tasks, const struct perf_event_header *record,
		       struct error *err)
{
	struct task_table *table = &tasks->table;
	const struct schema_event *event = record_event(tasks->schema, record);

	if (task_table_apply(table, event, record) < 0)
		return error_no_memory(err);

	struct process *process = task_table_process(table, task_record_pid(record));

	if (!process)
		return 0;
	if (record_is_exec(record)) {
		unwind_notes(process)->in_exec = true;
		if (record_time(event, record) > tasks->lost_at)
			unwind_notes(process)->scanned_in = tasks->losses;
	} else if (record->type == PERF_RECORD_FORK) {
		const struct process *parent =
			task_table_process(table, ((const struct task_record *)record)->ppid);

		unwind_notes(process)->scanned_in = parent ? unwind_notes(parent)->scanned_in : 0;
	}
	return task_table_shrink(table, TASK_TABLE_CAP, NULL, NULL, err);
}

static int preload(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct unwind_tasks *tasks = CONTAINER_OF(stage, struct unwind_tasks, preloader);

	record_for_each(record, data, size)
		if (task_table_takes(record_event(tasks->schema, record), record))
			TRY(unwind_tasks_apply(tasks, record, err));
	return 0;
}

static int preload_and_pass(struct stage *stage, const void *data, size_t size, struct error *err)
{
	TRY(preload(stage, data, size, err));
	return stage_records(stage->next, data, size, err);
}

void unwind_tasks_init(struct unwind_tasks *tasks, const struct schema *schema)
{
	static const struct stage_ops ops = { .records = preload_and_pass };

	*tasks = (struct unwind_tasks){ { &ops }, schema };
	task_table_init(&tasks->table);
	tasks->table.notes_size = sizeof(struct unwind_notes);
}

void unwind_tasks_done(struct unwind_tasks *tasks)
{
	task_table_done(&tasks->table);
}

void unwind_tasks_lost(struct unwind_tasks *tasks, uint64_t horizon)
{
	tasks->losses++;
	tasks->lost_at = horizon;
}

static void run_scan(struct job *job)
{
	struct process_scan *scan = CONTAINER_OF(job, struct process_scan, job);

	synth_process(&scan->synth, (pid_t)scan->pid);
}

/* A scan that fails leaves the table as it was, which is the best that is known. */
static void finish_scan(struct job *job)
{
	AUTO_FREE struct process_scan *scan = CONTAINER_OF(job, struct process_scan, job);
	const struct buf *found = &scan->synth.out;
	struct process *process = task_table_process(&scan->tasks->table, scan->pid);
	struct error ignored;

	if (process && found->size && !found->failed)
		process->partial = false;
	if (!found->failed)
		preload(&scan->tasks->preloader, found->data, found->size, &ignored);
	scan->tasks->scanning = false;
	synth_done(&scan->synth);
}

static bool needs_scan(struct unwind_tasks *tasks, const struct record_origin *sample)
{
	const struct process *known = task_table_process(&tasks->table, sample->pid);

	if (known && known->partial && sample->time >= tasks->next_restore &&
	    !process_has_ended(known)) {
		tasks->next_restore = sample->time + RESTORE_INTERVAL_NS;
		return true;
	}
	/* A scan tells of the present, which is of no use to a sample from before the loss. */
	if (!tasks->losses || sample->time <= tasks->lost_at)
		return false;

	struct process *process = task_table_expect(&tasks->table, sample->pid);

	if (!process || unwind_notes(process)->scanned_in == tasks->losses)
		return false;
	unwind_notes(process)->scanned_in = tasks->losses;
	return true;
}

bool unwind_tasks_rescan(struct unwind_tasks *tasks, const struct record_origin *sample,
			 struct worker *worker)
{
	if (tasks->scanning || !needs_scan(tasks, sample))
		return tasks->scanning;

	struct process_scan *scan = malloc(sizeof(*scan));

	if (!scan) {
		shortage_note(-ENOMEM);
		return false;
	}
	*scan = (struct process_scan){ .job = { run_scan, finish_scan },
				       .tasks = tasks,
				       .event = *tasks->schema->events[0],
				       .synth = { .event = &scan->event, .kinds = SIDEBAND_MMAP },
				       .pid = sample->pid };
	tasks->scanning = true;
	worker_submit(worker, &scan->job);
	return true;
}
