/* What the unwinding stage knows of the tasks. It has a table of its own, since it runs ahead of
 * pruning, and needs the sideband that is not written too. */
#include "common/shortage.h"
#include "common/sideband_kinds.h"
#include "recorder/sideband/prune.h"
#include "recorder/stacks/unwinder.h"
#include "recorder/tasks/synth.h"

struct scan {
	struct job job;
	struct unwinder *unwinder;
	struct schema_event event; /* a copy, so that the worker can be left behind */
	struct synth synth;
	uint32_t pid;
};

int unwinder_apply(struct unwinder *unwinder, const struct perf_event_header *record,
		   struct error *err)
{
	struct task_table *table = &unwinder->table;
	const struct schema_event *event = record_event(unwinder->setup.schema, record);

	if (task_table_apply(table, event, record) < 0)
		return error_no_memory(err);

	struct process *process = task_table_process(table, task_record_pid(record));

	if (!process)
		return 0;
	if (record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC)) {
		NOTE_IN_EXEC(process) = true;
		if (record_time(event, record) > unwinder->doubted_at)
			NOTE_CHECKED_IN(process) = unwinder->doubts;
	} else if (record->type == PERF_RECORD_FORK) {
		const struct process *parent =
			task_table_process(table, ((const struct task_record *)record)->ppid);

		NOTE_CHECKED_IN(process) = parent ? NOTE_CHECKED_IN(parent) : 0;
	}
	if (table->pool.bytes > PRUNE_TABLE_CAP && record->type != PERF_RECORD_FORK)
		task_table_shed(table, process);
	return 0;
}

static void run_scan(struct job *job)
{
	struct scan *scan = CONTAINER_OF(job, struct scan, job);

	synth_process(&scan->synth, (pid_t)scan->pid);
}

/* A scan that fails leaves the table as it was, which is the best that is known. */
static void finish_scan(struct job *job)
{
	AUTO_FREE struct scan *scan = CONTAINER_OF(job, struct scan, job);
	struct error ignored;

	if (!scan->synth.out.failed)
		stage_records(&scan->unwinder->preloader, scan->synth.out.data,
			      scan->synth.out.size, &ignored);
	scan->unwinder->scanning = false;
	synth_done(&scan->synth);
}

bool unwinder_is_checking(struct unwinder *unwinder, const struct record_origin *sample)
{
	/* A scan tells of the present, which is of no use to a sample from before the loss. */
	if (!unwinder->doubts || sample->time <= unwinder->doubted_at || unwinder->scanning)
		return unwinder->scanning;

	struct process *process = task_table_expect(&unwinder->table, sample->pid);

	if (!process || NOTE_CHECKED_IN(process) == unwinder->doubts)
		return false;
	NOTE_CHECKED_IN(process) = unwinder->doubts;

	struct scan *scan = malloc(sizeof(*scan));

	if (!scan) {
		shortage_note(-ENOMEM);
		return false;
	}
	*scan = (struct scan){ .job = { run_scan, finish_scan },
			       .unwinder = unwinder,
			       .event = *unwinder->setup.schema->events[0],
			       .synth = { .event = &scan->event, .kinds = SIDEBAND_MMAP },
			       .pid = sample->pid };
	unwinder->scanning = true;
	worker_submit(unwinder->store.worker, &scan->job);
	return true;
}
