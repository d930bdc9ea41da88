#include "recorder/sideband/refresh.h"

#define INTERVAL_NS (2 * NS_PER_SEC) /* between scans, and the longest that one is waited for */

struct refresh_scan {
	struct job job;
	struct synth synth;
	bool known_only;
	struct buf pids;
	int rc;
};

static void run_scan(struct job *job)
{
	struct refresh_scan *scan = CONTAINER_OF(job, struct refresh_scan, job);
	const uint32_t *pids = (const uint32_t *)scan->pids.data;
	struct error ignored;

	if (!scan->known_only)
		scan->rc = synth_all_processes(&scan->synth, &ignored);
	for (size_t i = 0; i < scan->pids.size / sizeof(*pids); i++)
		synth_process(&scan->synth, (pid_t)pids[i]);
}

static void leave_for_finish(struct job *job UNUSED)
{
}

static void scan_free(struct refresh_scan *scan)
{
	if (!scan)
		return;
	synth_done(&scan->synth);
	buf_done(&scan->pids);
	free(scan);
}

int refresh_begin(struct refresh *refresh, struct error *err)
{
	if (!refresh->wanted || refresh->scan ||
	    (refresh->began && clock_ns(CLOCK_MONOTONIC) - refresh->began < INTERVAL_NS))
		return 0;
	if (!refresh->worker)
		TRY(worker_new("lrec-scan", &refresh->worker, err));

	struct refresh_scan *scan = refresh->scan = malloc(sizeof(*scan));
	const struct task_table *table = prune_stage_table(refresh->pruner);
	struct hashmap_slot *cursor = NULL;

	if (!scan)
		return error_no_memory(err);
	*scan = (struct refresh_scan){ { run_scan, leave_for_finish },
				       refresh->settings,
				       refresh->known_only };
	for (struct process *process;
	     scan->known_only && (process = task_table_next(table, &cursor));)
		buf_add_u32(&scan->pids, process->leader.tid);
	refresh->wanted = false;
	refresh->began = clock_ns(CLOCK_MONOTONIC);
	refresh->holding = true;
	prune_stage_hold(refresh->pruner, true);
	worker_submit(refresh->worker, &scan->job);
	return 0;
}

int refresh_finish(struct refresh *refresh, int wait_ms, struct error *err)
{
	struct refresh_scan *scan = refresh->scan;
	int rc = 0;

	if (!scan)
		return 0;

	bool done = worker_wait(refresh->worker, wait_ms);

	if (!done && !wait_ms && clock_ns(CLOCK_MONOTONIC) - refresh->began < INTERVAL_NS)
		return 0;
	if (done && refresh->holding && !scan->rc && !scan->synth.out.failed &&
	    !scan->pids.failed) {
		rc = prune_stage_refresh(refresh->pruner, scan->synth.out.data,
					 scan->synth.out.size, err);
		refresh->count++;
	}
	/* A scan that the table has moved on from is of no use. */
	refresh->wanted |= !done;
	refresh->holding = false;
	prune_stage_hold(refresh->pruner, false);
	if (done)
		scan_free(TAKE(refresh->scan));
	return rc;
}

void refresh_done(struct refresh *refresh)
{
	/* A scan that is stuck on a process is left behind. */
	if (refresh->worker && !worker_wait(refresh->worker, 200))
		return;
	worker_free(refresh->worker);
	scan_free(refresh->scan);
}
