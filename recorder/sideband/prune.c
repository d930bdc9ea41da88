/* The stage is one thing: a replay, in time order, of the sideband into the task table. Before a
 * process changes, and at the end of each round, its samples up to then are taken from the log, and
 * what they need is written with a time just before the first of them. So the samples that are left
 * always belong to the state that the table has, or to a later one. */
#include "recorder/sideband/prune.h"

#include <string.h>
#include <sys/mman.h>

#include "common/sideband_kinds.h"
#include "recorder/events/off_cpu.h"
#include "recorder/sideband/describe.h"
#include "recorder/sideband/sample_log.h"
#include "recorder/tasks/timeline.h"

/* How much earlier than its own time a record or a description may be written, in nanoseconds. */
#define BACKDATING 2

/* A parent with no sample is not worth describing to spare its children fewer mappings. */
#define REPEATS_LEAST 32

/* Samples follow an EXIT for far less than this. */
#define LAST_SAMPLE_NS NS_PER_SEC

#define PAGE_SIZE_LEAST 4096

unsigned record_sideband_kind(const struct perf_event_header *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		/* The kernel's text is no sideband, and modules are described only on request. */
		return (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL
			       ? 0
			       : SIDEBAND_MMAP;
	case PERF_RECORD_KSYMBOL:
	case PERF_RECORD_BPF_EVENT:
		return SIDEBAND_MMAP;
	case PERF_RECORD_COMM:
		return SIDEBAND_COMM;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return SIDEBAND_TASK;
	default:
		return 0;
	}
}

const char *prune_refusal(const struct schema *schema)
{
	bool sampling = false;

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];

		if (!event->time_at || !event->trailer_time_back)
			return "its records have no timestamps";
		if (!event->tid_at)
			return "its samples have no process ids";
		if (off_cpu_is_perfs(event))
			return "perf writes its waits after their tasks have gone";
		sampling |= event->attr.perf.sample_period && !schema_event_is_dummy(event);
	}
	return sampling ? NULL : "it has no sampling event";
}

bool prune_keeps_names(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.type == PERF_TYPE_TRACEPOINT &&
		    !strncmp(schema->events[i]->name, "sched:", strlen("sched:")))
			return true;
	return false;
}

/* The place in the timeline of a batch's first sample. This never leaves the stage. */
struct first_sample {
	struct perf_event_header header;
	uint64_t pid;
};

#define RECORD_FIRST_SAMPLE UINT32_MAX

struct prune_notes {
	struct description description;
	size_t repeats; /* of its mappings, in the descriptions of its children */
	uint64_t born_at, exec_at, exited_at; /* the latest of each */
	bool sampled;                         /* in this file */
	bool ever_sampled;
	bool unsure; /* a spill may have put its records out of order */
};

static struct prune_notes *notes_of(const struct process *process)
{
	return process_notes(process);
}

struct pruner {
	struct stage stage;
	struct prune_setup setup;
	bool watching;     /* samples matter */
	bool all_mappings; /* a process that is in the file has them all there */
	bool outside_named;

	struct task_table table;
	uint64_t now;     /* the table's time */
	uint64_t horizon; /* the latest given */
	bool held;
	bool replaying; /* stays set if a replay fails part of the way */
	bool spilling;  /* the queue overflowed, so all is written up to `spilled_until` */
	uint64_t spilled_until;
	bool has_spilled; /* since the last scan */

	struct timeline queue;
	struct sample_log samples;
	struct describer describer;
	struct prune_stats stats;
};

static struct pruner *pruner_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct pruner, stage);
}

static bool pruner_writes_kind(const struct pruner *pruner, const struct perf_event_header *record)
{
	return !(record_sideband_kind(record) & ~pruner->setup.kinds);
}

/* Whether a record for the table is written as it arrives. */
static bool pruner_keeps(const struct pruner *pruner, const struct perf_event_header *record)
{
	return pruner->describer.kept &
	       (record_is_mapping(record) ? DESCRIBE_MAPPINGS : DESCRIBE_TASKS);
}

static uint64_t just_before(uint64_t time)
{
	return time ? time - 1 : 0;
}

static bool is_described(const struct process *process)
{
	return process && description_of(process)->has_tasks;
}

/* In a spill, a late record of an id's earlier holder can put its present one out of the table. So
 * from then on the reader may know a process that the table does not, and all its records pass. */
static struct process *expect_process(struct pruner *pruner, uint32_t pid)
{
	bool lost = pruner->has_spilled && !task_table_process(&pruner->table, pid);
	struct process *process = task_table_expect(&pruner->table, pid);

	if (process && lost)
		*notes_of(process) = (struct prune_notes){ { .has_tasks = true, .whole = true },
							   .unsure = true };
	return process;
}

static void report(const struct pruner *pruner, uint32_t pid, const struct mapping *mapping,
		   bool touched)
{
	if (pruner->setup.on_mapping && (mapping->prot & PROT_EXEC) && !mapping->file->anonymous)
		pruner->setup.on_mapping(pruner->setup.context, pid, mapping, touched);
}

static void report_all(const struct pruner *pruner, const struct process *process)
{
	space_for_each(mapping, pruner->setup.on_mapping ? process->space : NULL)
		report(pruner, process->leader.tid, mapping, true);
}

static void note_sampled(const struct pruner *pruner, struct process *process)
{
	if (pruner->setup.touch == PRUNE_TOUCH_PROCESSES && !notes_of(process)->sampled)
		report_all(pruner, process);
	notes_of(process)->sampled = notes_of(process)->ever_sampled = true;
}

/* What is done with the pages of a process's samples. */
struct page_visit {
	struct pruner *pruner;
	struct process *process;
	uint64_t time;
	struct error *err;
	const struct mapping *reported[8]; /* the latest: many pages lie in few mappings */
	size_t report_count;
};

static const struct mapping *find_and_report(struct page_visit *visit, uint64_t address)
{
	const struct mapping *mapping;

	for (size_t i = 0; i < MIN(visit->report_count, ARRAY_SIZE(visit->reported)); i++) {
		mapping = visit->reported[i];
		if (address - mapping->start < mapping->end - mapping->start)
			return mapping;
	}
	mapping = space_find(visit->process->space, address);
	if (mapping) {
		visit->reported[visit->report_count++ % ARRAY_SIZE(visit->reported)] = mapping;
		report(visit->pruner, visit->process->leader.tid, mapping, true);
	}
	return mapping;
}

static int visit_page(void *context, uint64_t address)
{
	struct page_visit *visit = context;
	const struct mapping *mapping = find_and_report(visit, address);

	if (!mapping)
		return 0;
	return describe_address(&visit->pruner->describer, visit->process, mapping, address,
				visit->time, visit->err);
}

/* Writes the mappings that a described process's samples up to `until` lie in. */
static int write_sampled(struct pruner *pruner, struct process *process, uint64_t until,
			 struct error *err)
{
	uint64_t due = sample_log_due(&pruner->samples, process->leader.tid);

	if (due > until)
		return 0;
	note_sampled(pruner, process);
	return sample_log_take(&pruner->samples, process->leader.tid, until, visit_page,
			       &(struct page_visit){ pruner, process, just_before(due), err });
}

/* Writes those that its later samples would lie in, if it were not to change again. */
static int write_ahead(struct pruner *pruner, struct process *process, uint64_t time,
		       struct error *err)
{
	return sample_log_peek(&pruner->samples, process->leader.tid, visit_page,
			       &(struct page_visit){ pruner, process, time, err });
}

/* The process's parent, if a FORK could give any reader its mappings as the table has them. */
static struct process *lender_of(const struct pruner *pruner, const struct process *process)
{
	struct process *parent = task_table_process(&pruner->table, process->parent);

	if (pruner->describer.kept || pruner->spilling || description_of(process)->cloned ||
	    !parent || parent == process || parent->leader.exited || parent->leader.lingering ||
	    parent->partial || notes_of(parent)->unsure ||
	    notes_of(parent)->exec_at > notes_of(process)->born_at ||
	    !describe_can_inherit(&pruner->describer, process))
		return NULL;
	return parent;
}

/* Where all mappings are written, each sampled child of a forking server repeats the server's,
 * until the server is in the file too. Counts this child's, and tells whether they have by now cost
 * more than that would. */
static bool is_worth_describing(struct process *parent, const struct process *child)
{
	size_t count = 0;

	space_for_each(mapping, parent->space) {
		notes_of(parent)->repeats += space_has(child->space, mapping);
		count++;
	}
	return notes_of(parent)->repeats >= MAX(2 * count, REPEATS_LEAST);
}

static int write_process(struct pruner *pruner, struct process *process, uint64_t time,
			 struct error *err)
{
	if (is_described(process))
		return 0;

	struct describer *describer = &pruner->describer;
	struct process *parent = lender_of(pruner, process);
	bool whole = pruner->all_mappings || pruner->spilling;
	/* In a later file this stands in for the real FORK, which JIT code needs. */
	bool jit = parent && parent->anonymous_code && process->anonymous_code;

	if (jit && !is_described(parent))
		TRY(describe_process(describer, parent, NULL, whole, time, err));
	if (is_described(parent))
		TRY(write_sampled(pruner, parent, time, err));
	if (jit)
		TRY(describe_jit_code(describer, parent, time, err));

	bool lends = is_described(parent) && description_of(parent)->changed_at <= time;

	TRY(describe_process(describer, process, lends ? parent : NULL, whole, time, err));
	if (pruner->spilling)
		description_of(process)->made_at = 0; /* older records keep their times */
	if (whole && parent && !is_described(parent) && is_worth_describing(parent, process))
		return describe_process(describer, parent, NULL, true, time, err);
	return 0;
}

/* Writes all that the samples of `pid` up to `until` need. */
static int catch_up(struct pruner *pruner, uint32_t pid, uint64_t until, struct error *err)
{
	uint64_t due = sample_log_due(&pruner->samples, pid);

	if (due > until || due == SAMPLE_LOG_NONE)
		return 0;

	struct process *process = expect_process(pruner, pid);

	if (!process)
		return error_no_memory(err);
	TRY(write_process(pruner, process, just_before(due), err));
	return write_sampled(pruner, process, until, err);
}

/* Writes a process with all its mappings. From then on, all its records pass. */
static int write_whole(struct pruner *pruner, struct process *process, uint64_t time,
		       struct error *err)
{
	TRY(catch_up(pruner, process->leader.tid, time, err));
	TRY(write_process(pruner, process, time, err));
	return describe_whole(&pruner->describer, process, time, err);
}

/* A process is described in its turn, since its FORK must agree with the others' state. The dead
 * get their mappings at once, since the table may forget them before the round ends. */
static int apply_first_sample(struct pruner *pruner, uint32_t pid, uint64_t time, struct error *err)
{
	TRY(catch_up(pruner, pid, time, err));
	if (sample_log_due(&pruner->samples, pid) == SAMPLE_LOG_NONE)
		return 0;

	struct process *process = expect_process(pruner, pid);

	if (!process)
		return error_no_memory(err);
	note_sampled(pruner, process);
	TRY(write_process(pruner, process, time, err));
	return process->leader.exited ? write_ahead(pruner, process, time, err) : 0;
}

static int before_shedding(void *context, struct process *process, struct error *err)
{
	struct pruner *pruner = context;
	uint32_t pid = process->leader.tid;

	if (process_has_ended(process) &&
	    sample_log_due(&pruner->samples, pid) == SAMPLE_LOG_NONE &&
	    pruner->now - MIN(pruner->now, notes_of(process)->exited_at) > LAST_SAMPLE_NS) {
		space_release(&pruner->table.pool, &description_of(process)->mappings);
		return 0;
	}
	pruner->stats.overflows++;
	TRY(write_whole(pruner, process, pruner->now, err));
	report_all(pruner, process);
	return 0;
}

/* perf inject --jit looks for a dump's mapping, and makes others with the times in the dump, which
 * one written later would undo. Those that it has made are finer than the log's pages. */
static bool is_for_inject(const struct mapping *mapping)
{
	return (mapping->start | mapping->end) % PAGE_SIZE_LEAST || mapping_is_jitdump(mapping);
}

static int after_mapping(struct pruner *pruner, struct process *process,
			 const struct mmap_record *record, uint64_t time, struct error *err)
{
	const struct mapping *mapping = space_find(process->space, record->start);
	enum prune_touch touch = pruner->setup.touch;

	if (!mapping)
		return 0;

	bool straggler = time < pruner->now && is_described(process) && !pruner->spilling;

	report(pruner, record->pid, mapping,
	       touch == PRUNE_TOUCH_ALL || straggler ||
		       (touch == PRUNE_TOUCH_PROCESSES && notes_of(process)->sampled));
	sample_log_remap(&pruner->samples, record->pid, mapping->start, mapping->end);
	if (straggler)
		TRY(describe_straggler(&pruner->describer, process, mapping, time, err));
	if (is_for_inject(mapping))
		TRY(write_whole(pruner, process, time, err));
	/* A description reaches the writer in one burst, so one process gets only a share. */
	if (process->grown > pruner->setup.table_cap / 8) {
		TRY(before_shedding(pruner, process, err));
		task_table_shed(&pruner->table, process);
	}
	return task_table_shrink(&pruner->table, pruner->setup.table_cap, before_shedding, pruner,
				 err);
}

static int write_record(struct pruner *pruner, const struct perf_event_header *record,
			uint64_t time, struct error *err)
{
	if (pruner_keeps(pruner, record) || !pruner_writes_kind(pruner, record))
		return 0;
	return describe_copy(&pruner->describer, record_event(pruner->setup.schema, record), record,
			     time, err);
}

static int write_parent(struct pruner *pruner, struct process *parent, uint64_t time,
			struct error *err)
{
	TRY(catch_up(pruner, parent->leader.tid, time, err));
	TRY(write_process(pruner, parent, just_before(time), err));
	if (notes_of(parent)->unsure)
		return describe_whole(&pruner->describer, parent, just_before(time), err);
	return describe_jit_code(&pruner->describer, parent, just_before(time), err);
}

/* The birth of a process. It starts out unwritten, unless its id is being sampled. */
static int apply_birth(struct pruner *pruner, const struct task_record *record, uint64_t time,
		       struct error *err)
{
	struct task_table *table = &pruner->table;
	bool scanned = record->header.misc & PERF_RECORD_MISC_FORK_EXEC;

	if (pruner->has_spilled && !scanned && !expect_process(pruner, record->ppid))
		return error_no_memory(err);

	struct process *parent = task_table_process(table, record->ppid);
	const struct process *before = task_table_process(table, record->pid);
	/* A scan does not make it another process. */
	struct prune_notes old = scanned && before ? *notes_of(before) : (struct prune_notes){ 0 };
	/* No description can give a child mappings that the table has shed, or JIT code under its
	 * maker's pid. Only the real FORK does. */
	bool cloned = parent && parent != before && !scanned &&
		      (parent->partial || parent->anonymous_code || notes_of(parent)->unsure);
	bool unsure = pruner->spilling || (cloned && notes_of(parent)->unsure);

	if (cloned)
		TRY(write_parent(pruner, parent, time, err));
	if (cloned || pruner->spilling)
		TRY(write_record(pruner, &record->header, time, err));
	if (task_table_apply(table, pruner->describer.event, &record->header) < 0)
		return error_no_memory(err);

	struct process *child = task_table_process(table, record->pid);

	/* The table may have forgotten either to make room. */
	parent = task_table_process(table, record->ppid);
	if (!child)
		return 0;
	*notes_of(child) = (struct prune_notes){ { .has_tasks = unsure, .whole = unsure },
						 .born_at = time,
						 .sampled = old.sampled,
						 .ever_sampled = old.ever_sampled,
						 .unsure = unsure };
	if (cloned && parent && !unsure)
		describe_note_fork(child, parent);
	sample_log_remap(&pruner->samples, record->pid, 0, UINT64_MAX);
	if (!sample_log_has_begun(&pruner->samples, record->pid, time))
		return 0;
	note_sampled(pruner, child);
	return write_process(pruner, child, time, err);
}

/* Writes a record for a process that exists, if the reader follows that part of it. */
static int before_change(struct pruner *pruner, struct process *process,
			 const struct perf_event_header *record, uint64_t time, struct error *err)
{
	const struct description *known = description_of(process);

	if (record->type == PERF_RECORD_EXIT && known->has_tasks &&
	    (process->leader.exited ||
	     ((const struct task_record *)record)->tid == process->leader.tid))
		TRY(write_ahead(pruner, process, just_before(time), err));
	if (!(record_is_mapping(record) ? known->whole : known->has_tasks))
		return 0;
	/* A straggler may not come before the description, whose FORK would undo it. */
	return write_record(pruner, record, MAX(time, known->made_at), err);
}

static int after_change(struct pruner *pruner, struct process *process,
			const struct perf_event_header *record, uint64_t time, struct error *err)
{
	struct prune_notes *notes = notes_of(process);
	bool exec = record_is_exec(record);

	describe_note_change(&pruner->describer, process, record, time);
	/* A spill replays records while older ones are still in other rings. Readers sort them, but
	 * the table cannot, so until its next exec such a process must not lend to a child. */
	notes->unsure = pruner->spilling || (notes->unsure && !exec);
	if (exec)
		notes->exec_at = time;
	if (record_is_mapping(record))
		return after_mapping(pruner, process, (const void *)record, time, err);
	if (record->type != PERF_RECORD_EXIT)
		return 0;
	notes->exited_at = time;
	/* The dead stay in the table for a while. Mappings that the reader has are needed again
	 * only to open another file, or to tell which images the last samples lie in. */
	if (process->leader.exited && notes->description.whole && !pruner->setup.segmented &&
	    !pruner->setup.on_mapping)
		task_table_shed(&pruner->table, process);
	return 0;
}

/* Applies a record to the table, and writes it if the reader needs it. */
static int pruner_apply(struct pruner *pruner, const struct perf_event_header *record,
			uint64_t time, struct error *err)
{
	const struct task_record *fork = (const void *)record;
	uint32_t pid = task_record_pid(record);

	TRY(catch_up(pruner, pid, time, err));
	if (record->type == PERF_RECORD_FORK && fork->pid != fork->tid)
		TRY(catch_up(pruner, fork->tid, time, err)); /* its id may have been a process's */
	else if (record->type == PERF_RECORD_FORK && !pruner->table.forks_unseen)
		return apply_birth(pruner, fork, time, err);

	if (pruner->has_spilled && !expect_process(pruner, pid))
		return error_no_memory(err);

	struct process *process = task_table_process(&pruner->table, pid);

	if (process)
		TRY(before_change(pruner, process, record, time, err));
	if (task_table_apply(&pruner->table, record_event(pruner->setup.schema, record), record) <
	    0)
		return error_no_memory(err);
	process = task_table_process(&pruner->table, pid);
	return process ? after_change(pruner, process, record, time, err) : 0;
}

static int queue_first_samples(struct pruner *pruner, struct error *err)
{
	for (const struct sample_batch *batch = pruner->samples.batches; batch && batch->open;
	     batch = batch->next) {
		struct first_sample record = { { RECORD_FIRST_SAMPLE, 0, sizeof(record) },
					       batch->pid };

		if (timeline_add(&pruner->queue, &record.header, just_before(batch->first)) < 0)
			return error_no_memory(err);
	}
	return pruner->samples.failed ? error_no_memory(err) : 0;
}

/* Replays the records that are older than `horizon`, and the samples that are no newer. */
static int pruner_advance(struct pruner *pruner, uint64_t horizon, struct error *err)
{
	/* What has been applied is still in the queue. */
	if (pruner->replaying)
		return error_plain(err, ECANCELED, "pruning cannot go on after a failure");
	pruner->replaying = true;
	TRY(queue_first_samples(pruner, err));

	size_t count = timeline_sort(&pruner->queue, horizon);

	for (size_t i = 0; i < count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);
		uint64_t time = pruner->queue.entries[i].time;

		pruner->now = MAX(pruner->now, time);
		if (record->type == RECORD_FIRST_SAMPLE)
			TRY(apply_first_sample(pruner,
					       (uint32_t)((const struct first_sample *)record)->pid,
					       time, err));
		else
			TRY(pruner_apply(pruner, record, time, err));
	}
	for (const struct sample_batch *batch = pruner->samples.batches; batch; batch = batch->next)
		TRY(catch_up(pruner, batch->pid, horizon, err));
	sample_log_end_round(&pruner->samples);
	if (timeline_drop(&pruner->queue, count) < 0)
		return error_no_memory(err);
	pruner->replaying = false;
	if (horizon != UINT64_MAX)
		pruner->now = MAX(pruner->now, horizon);
	return describe_flush(&pruner->describer, err);
}

static int write_everything(struct pruner *pruner, uint64_t time, struct error *err)
{
	struct hashmap_slot *cursor = NULL;

	for (struct process *process; (process = task_table_next(&pruner->table, &cursor));)
		TRY(write_whole(pruner, process, time, err));
	return 0;
}

/* Stops pruning for a while, to empty the queue. */
static int pruner_spill(struct pruner *pruner, struct error *err)
{
	TRY(write_everything(pruner, just_before(pruner->horizon), err));
	pruner->spilling = pruner->has_spilled = true;
	pruner->stats.overflows++;
	TRY(pruner_advance(pruner, UINT64_MAX, err));
	pruner->spilled_until = MAX(pruner->now, pruner->samples.newest);
	return 0;
}

/* Writes a record that the table has yet to see. A sample may lie in any such mapping. */
static int write_queued(struct pruner *pruner, size_t index, struct error *err)
{
	const struct perf_event_header *record = timeline_record(&pruner->queue, index);
	uint64_t time = pruner->queue.entries[index].time;

	if (record_is_mapping(record)) {
		struct space *alone = NULL;
		const struct mapping *mapping =
			space_map(&pruner->table.pool, &alone, record, time);

		if (mapping)
			report(pruner, mapping->pid, mapping, true);
		space_release(&pruner->table.pool, &alone);
	}
	return pruner->table.pool.failed ? error_no_memory(err)
					 : write_record(pruner, record, time, err);
}

/* Gives the file that ends what its samples past the horizon need. Replaying the queue would be too
 * early, since older records may still be in the rings. So the sampled processes and those that
 * they come from are written as they are, and then copies of all their queued records. */
static int end_file(struct pruner *pruner, struct error *err)
{
	AUTO(hashmap_done) struct hashmap needed = { 0 };
	uint64_t time = just_before(pruner->horizon);

	for (const struct sample_batch *batch = pruner->samples.batches; batch;
	     batch = batch->next) {
		struct process *process = task_table_process(&pruner->table, batch->pid);

		if (hashmap_put(&needed, batch->pid, pruner) < 0)
			return error_no_memory(err);
		if (!process)
			continue;
		note_sampled(pruner, process);
		TRY(catch_up(pruner, batch->pid, time, err));
		TRY(write_process(pruner, process, time, err));
		TRY(write_ahead(pruner, process, time, err));
	}
	timeline_sort(&pruner->queue, 0);
	for (size_t i = pruner->queue.count; i--;) {
		const struct task_record *fork = (const void *)timeline_record(&pruner->queue, i);

		if (fork->header.type != PERF_RECORD_FORK || fork->pid == fork->ppid ||
		    !hashmap_get(&needed, fork->pid))
			continue;

		struct process *parent = task_table_process(&pruner->table, fork->ppid);

		if (hashmap_put(&needed, fork->ppid, pruner) < 0)
			return error_no_memory(err);
		if (!parent)
			continue;
		report_all(pruner, parent);
		TRY(write_whole(pruner, parent, time, err));
	}
	for (size_t i = 0; i < pruner->queue.count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (record->type != RECORD_FIRST_SAMPLE &&
		    hashmap_get(&needed, task_record_pid(record)))
			TRY(write_queued(pruner, i, err));
	}
	sample_log_done(&pruner->samples);
	return describe_flush(&pruner->describer, err);
}

static int begin_file(struct pruner *pruner, struct error *err)
{
	struct hashmap_slot *cursor = NULL;

	for (struct process *process; (process = task_table_next(&pruner->table, &cursor));) {
		description_reset(&pruner->table, process);
		notes_of(process)->sampled = false;
		TRY(describe_kept(&pruner->describer, process, err));
		if (pruner->setup.touch == PRUNE_TOUCH_ALL)
			report_all(pruner, process);
	}
	if (pruner->spilling)
		TRY(write_everything(pruner, 0, err));

	/* The table has yet to see these, and they passed into the file before. */
	for (size_t i = 0; i < pruner->queue.count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (record->type != RECORD_FIRST_SAMPLE && pruner_keeps(pruner, record) &&
		    pruner_writes_kind(pruner, record))
			TRY(describe_copy(&pruner->describer,
					  record_event(pruner->setup.schema, record), record,
					  pruner->queue.entries[i].time, err));
	}
	return describe_flush(&pruner->describer, err);
}

static int take_task_record(struct pruner *pruner, const struct schema_event *event,
			    const struct perf_event_header *record, struct error *err)
{
	uint64_t time = record_time(event, record);
	bool written = pruner_writes_kind(pruner, record);

	/* Unwritten forks and exits still tell when a task can be forgotten. */
	if (!written && record_sideband_kind(record) != SIDEBAND_TASK)
		return 0;
	pruner->stats.records_in += written;
	if (written && pruner_keeps(pruner, record))
		TRY(describe_copy(&pruner->describer, event, record, time, err));
	if (!time || time == UINT64_MAX)
		return pruner_apply(pruner, record, pruner->now, err);
	return timeline_add(&pruner->queue, record, time) < 0 ? error_no_memory(err) : 0;
}

/* One COMM stands for all the records of tasks outside the pid namespace. */
static int take_outside(struct pruner *pruner, struct error *err)
{
	AUTO(buf_done) struct buf name = { 0 };
	struct comm_record comm = { { PERF_RECORD_COMM } };

	if (pruner->outside_named)
		return 0;
	pruner->outside_named = true;
	record_add(&name, pruner->describer.event, &comm, sizeof(comm), OUTSIDE_NAME, NULL);
	return name.failed ? error_no_memory(err)
			   : take_task_record(pruner, pruner->describer.event,
					      record_at(name.data, 0), err);
}

/* Readers print a task's name beside these, so they count as samples. */
static void log_other(struct pruner *pruner, const struct schema_event *event,
		      const struct perf_event_header *record)
{
	if (record->type != PERF_RECORD_SWITCH && record->type != PERF_RECORD_SWITCH_CPU_WIDE &&
	    record->type != PERF_RECORD_READ && record->type != PERF_RECORD_ITRACE_START)
		return;

	struct record_origin origin = record_origin(event, record);
	size_t words = (size_t)(record->size - event->trailer_size) / 8 - 1;

	sample_log_add(&pruner->samples, origin.pid, origin.time, NULL, 0);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE && words)
		sample_log_add(&pruner->samples, task_record_pid(record), origin.time, NULL, 0);
}

static int take_other(struct pruner *pruner, const struct perf_event_header *record,
		      struct error *err)
{
	const struct schema_event *event = record_event(pruner->setup.schema, record);

	if (task_table_takes(event, record))
		return task_record_is_outside(record)
			       ? take_outside(pruner, err)
			       : take_task_record(pruner, event, record, err);
	if (event && pruner->watching)
		log_other(pruner, event, record);
	if (pruner_writes_kind(pruner, record))
		buf_add(&pruner->describer.out, record, record->size);
	return 0;
}

/* A coarse clock gives a sample the time of the sideband just before it. Readers break ties by the
 * order in the file, which holding the sideband reverses, so it is made a nanosecond older. */
static void break_tie(struct pruner *pruner, const struct perf_event_header *sample)
{
	uint64_t time = record_time(record_event(pruner->setup.schema, sample), sample);
	struct timeline *queue = &pruner->queue;

	for (size_t i = queue->count; i && time > 1 && queue->entries[i - 1].time == time; i--)
		queue->entries[i - 1].time--;
}

static const struct perf_event_header *pass_samples(struct pruner *pruner,
						    const struct perf_event_header *record,
						    const struct perf_event_header *end)
{
	if (pruner->watching) {
		break_tie(pruner, record);
		return sample_log_add_samples(&pruner->samples, pruner->setup.schema, record, end);
	}
	while (record < end && record->type == PERF_RECORD_SAMPLE)
		record = record_at(record, record->size);
	return record;
}

static int prune_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct pruner *pruner = pruner_of(stage);
	const struct perf_event_header *record = data, *end = record_at(data, size);

	while (record < end) {
		const struct perf_event_header *first = record;

		if (record->type != PERF_RECORD_SAMPLE) {
			TRY(take_other(pruner, record, err));
			record = record_at(record, record->size);
			continue;
		}
		record = pass_samples(pruner, record, end);
		TRY(describe_flush(&pruner->describer, err));
		TRY(stage_records(pruner->setup.samples, first,
				  (size_t)((const char *)record - (const char *)first), err));
	}
	if (timeline_bytes(&pruner->queue) + pruner->samples.bytes > pruner->setup.queue_cap)
		TRY(pruner_spill(pruner, err));
	return describe_flush(&pruner->describer, err);
}

static int prune_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct pruner *pruner = pruner_of(stage);

	if (!pruner->held) {
		/* Without timestamps, all that has arrived is in order. */
		bool timed = pruner->describer.event->time_at;

		pruner->horizon = MAX(pruner->horizon, horizon);
		TRY(pruner_advance(pruner, timed ? pruner->horizon : UINT64_MAX, err));
		pruner->spilling &= pruner->horizon <= pruner->spilled_until;
	}
	return stage_round(stage->next, MAX(pruner->horizon, BACKDATING) - BACKDATING, err);
}

static int prune_flush(struct stage *stage, struct error *err)
{
	TRY(pruner_advance(pruner_of(stage), UINT64_MAX, err));
	return stage_flush(stage->next, err);
}

static int prune_segment(struct stage *stage, struct error *err)
{
	TRY(end_file(pruner_of(stage), err));
	TRY(stage_segment(stage->next, err));
	return begin_file(pruner_of(stage), err);
}

static void prune_free(struct stage *stage)
{
	struct pruner *pruner = pruner_of(stage);

	task_table_done(&pruner->table);
	timeline_done(&pruner->queue);
	sample_log_done(&pruner->samples);
	buf_done(&pruner->describer.out);
	free(pruner);
}

/* The fields by which a reader reaches mappings that no address of code in the sample lies in. */
#define NEED_ALL_MAPPINGS (PERF_SAMPLE_ADDR | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_AUX)

/* Those that can hold a user address other than the one that the sample was taken at. */
#define LOOK_BACK                                                               \
	(NEED_ALL_MAPPINGS | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_BRANCH_STACK | \
	 PERF_SAMPLE_REGS_USER)

static bool samples_have(const struct schema *schema, uint64_t fields)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.sample_type & fields)
			return true;
	return false;
}

int prune_stage_open(const struct prune_setup *setup, struct stage *next, struct stage **ret,
		     struct error *err)
{
	static const struct stage_ops ops = { prune_records, prune_round, prune_flush,
					      prune_segment, prune_free };
	struct pruner *pruner = calloc(1, sizeof(*pruner));

	if (!pruner)
		return error_no_memory(err);
	pruner->stage = (struct stage){ &ops, next };
	pruner->setup = *setup;
	pruner->describer = (struct describer){ &pruner->table, setup->schema->events[0],
						setup->kinds, .sink = next };
	if (setup->keep_all)
		pruner->describer.kept = DESCRIBE_TASKS | DESCRIBE_MAPPINGS;
	else if (prune_keeps_names(setup->schema))
		pruner->describer.kept = DESCRIBE_TASKS;
	pruner->watching = !setup->keep_all || setup->on_mapping;
	pruner->all_mappings = setup->keep_all || !(setup->kinds & SIDEBAND_MMAP) ||
			       samples_have(setup->schema, NEED_ALL_MAPPINGS);
	pruner->samples.want_pages =
		!pruner->all_mappings || (setup->on_mapping && setup->touch == PRUNE_TOUCH_PAGES);
	pruner->samples.modules = setup->modules;
	task_table_init(&pruner->table);
	pruner->table.notes_size = sizeof(struct prune_notes);
	pruner->table.free_notes = description_reset;
	pruner->table.keep_old_image = samples_have(setup->schema, LOOK_BACK);
	pruner->table.forks_unseen = !(setup->kinds & SIDEBAND_TASK);
	pruner->table.children_unseen = setup->children_unseen;
	*ret = &pruner->stage;
	return 0;
}

/* Events that watch CPUs are not inherited either, but their samples always give the CPU. */
static bool follows_no_children(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.inherit || schema->events[i]->cpu_at)
			return false;
	return true;
}

int prune_stage_new(const struct schema *schema, struct stage *next, struct stage **ret,
		    struct error *err)
{
	struct prune_setup setup = { .schema = schema,
				     .kinds = SIDEBAND_ALL,
				     .samples = next,
				     .table_cap = TASK_TABLE_CAP,
				     .queue_cap = PRUNE_QUEUE_CAP,
				     .children_unseen = follows_no_children(schema) };

	return prune_stage_open(&setup, next, ret, err);
}

struct prune_stats prune_stage_stats(const struct stage *stage)
{
	struct prune_stats stats = pruner_of(stage)->stats;

	stats.records_out = pruner_of(stage)->describer.count;
	stats.left_out = stats.records_in - MIN(stats.records_in, stats.records_out);
	return stats;
}

void prune_stage_hold(struct stage *stage, bool held)
{
	pruner_of(stage)->held = held;
}

int prune_stage_refresh(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct pruner *pruner = pruner_of(stage);

	pruner->has_spilled = pruner->spilling;
	task_table_unmark(&pruner->table);
	record_for_each(record, data, size) {
		bool written = pruner_writes_kind(pruner, record);

		/* With time 0, readers would apply it ahead of the samples that they still hold. */
		if (written && pruner_keeps(pruner, record))
			TRY(describe_copy(&pruner->describer, pruner->describer.event, record,
					  pruner->now, err));
		pruner->stats.records_in += written;
		TRY(pruner_apply(pruner, record, pruner->now, err));
	}
	task_table_sweep(&pruner->table);
	return describe_flush(&pruner->describer, err);
}

const struct task_table *prune_stage_table(const struct stage *stage)
{
	return &pruner_of(stage)->table;
}

bool prune_stage_needs_scan(const struct stage *stage)
{
	const struct task_table *table = &pruner_of(stage)->table;
	struct hashmap_slot *cursor = NULL;

	for (const struct process *process; (process = task_table_next(table, &cursor));)
		if ((process->partial || notes_of(process)->unsure) && !process->leader.exited)
			return true;
	return false;
}

bool prune_stage_never_sampled(const struct stage *stage, uint32_t pid)
{
	const struct pruner *pruner = pruner_of(stage);
	const struct process *process = task_table_process(&pruner->table, pid);

	return pruner->watching && process && !notes_of(process)->ever_sampled;
}
