#include "recorder/sideband/prune.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/mman.h>

#include "common/sideband_kinds.h"
#include "recorder/sideband/describe.h"
#include "recorder/sideband/sample_log.h"
#include "recorder/tasks/timeline.h"

/* How much earlier than its own time a record or a description may be written, in nanoseconds. */
#define BACKDATING 2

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

/* A batch's place in the timeline. This never leaves the stage. */
struct batch_record {
	struct perf_event_header header;
	struct sample_batch *batch;
};

#define RECORD_BATCH UINT32_MAX

struct prune_notes {
	uint64_t written_at;
	size_t repeats; /* of its mappings, in the descriptions of its children */
	uint32_t written_in, cloned_in, sampled_in;
	bool unsure;
};

static struct prune_notes *notes_of(const struct process *process)
{
	return process_notes(process);
}

struct pruner {
	struct stage stage;
	struct prune_setup setup;
	unsigned kept_parts; /* the describe_parts whose records pass as they arrive */
	bool watching;       /* samples matter */

	struct task_table table;
	uint64_t now;     /* the table's time */
	uint64_t horizon; /* the latest given */
	uint32_t file;    /* counts segments, from 1 */
	bool held;
	bool outside_named;
	bool replaying; /* stays set if a replay fails part of the way */
	bool spilling;  /* the queue overflowed, so all is written up to `spilled_until` */
	uint64_t spilled_until;

	struct timeline queue;
	struct describer describer;
	struct prune_stats stats;
	struct sample_log sample_log;
};

static bool pruner_writes_kind(const struct pruner *pruner, const struct perf_event_header *record)
{
	return !(record_sideband_kind(record) & ~pruner->setup.kinds);
}

static bool record_is_mapping(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
}

/* Whether a record for the table is written as it arrives. */
static bool pruner_keeps(const struct pruner *pruner, const struct perf_event_header *record)
{
	return pruner->kept_parts &
	       (record_is_mapping(record) ? DESCRIBE_MAPPINGS : DESCRIBE_TASKS);
}

/* A parent with no sample is not worth describing to spare its children fewer mappings than this.
 */
#define REPEATS_LEAST 32

static uint64_t just_before(uint64_t time)
{
	return time ? time - 1 : 0;
}

static bool is_written(const struct pruner *pruner, const struct process *process)
{
	return process && notes_of(process)->written_in == pruner->file;
}

/* The process's parent, if a reader could be given its mappings as the table has them. */
static struct process *lender_of(const struct pruner *pruner, const struct process *process)
{
	struct process *parent = task_table_process(&pruner->table, process->parent);

	if (pruner->kept_parts || pruner->spilling || !parent || parent == process ||
	    parent->leader.exited || parent->leader.lingering || parent->partial ||
	    notes_of(parent)->unsure)
		return NULL;
	return parent;
}

static int describe(struct pruner *pruner, struct process *process, uint64_t time,
		    struct error *err)
{
	unsigned parts = (DESCRIBE_TASKS | DESCRIBE_MAPPINGS) & ~pruner->kept_parts;
	const struct process *parent = lender_of(pruner, process);

	notes_of(process)->written_in = pruner->file;
	notes_of(process)->written_at = pruner->spilling ? 0 : time;
	if (notes_of(process)->cloned_in == pruner->file)
		parts |= DESCRIBE_CLONED;
	else if (is_written(pruner, parent) && notes_of(parent)->written_at < time)
		parts |= DESCRIBE_FROM_PARENT;
	return describe_process(&pruner->describer, &pruner->table, process, parts, time, err);
}

/* Each sampled child of a forking server repeats the server's mappings, until the server is in the
 * file too. Counts this child's, and tells whether they have by now cost more than that would. */
static bool is_worth_describing(const struct pruner *pruner, struct process *parent,
				const struct process *child)
{
	const struct space *inherited =
		describe_inheritance(&pruner->describer, &pruner->table, child);
	size_t count = 0;

	space_for_each(mapping, inherited) {
		notes_of(parent)->repeats += space_has(child->space, mapping);
		count++;
	}
	return count && notes_of(parent)->repeats >= MAX(2 * count, REPEATS_LEAST);
}

static int write_process(struct pruner *pruner, struct process *process, uint64_t time,
			 struct error *err)
{
	if (!process || is_written(pruner, process))
		return 0;
	TRY(describe(pruner, process, time, err));

	struct process *parent = lender_of(pruner, process);

	if (!parent || is_written(pruner, parent) || !is_worth_describing(pruner, parent, process))
		return 0;
	return describe(pruner, parent, time, err);
}

static void report(const struct pruner *pruner, uint32_t pid, const struct mapping *mapping,
		   bool touched)
{
	if (pruner->setup.on_mapping && mapping && (mapping->prot & PROT_EXEC) &&
	    !mapping->file->anonymous)
		pruner->setup.on_mapping(pruner->setup.context, pid, mapping, touched);
}

static void touch_process(const struct pruner *pruner, const struct process *process)
{
	space_for_each(mapping, pruner->setup.on_mapping ? process->space : NULL)
		report(pruner, process->leader.tid, mapping, true);
}

static void touch_sampled(const struct pruner *pruner, struct process *process,
			  const struct sample_batch *batch)
{
	const uint64_t *pages = (const uint64_t *)batch->pages.data;

	for (size_t i = 0; i < batch->pages.size / 8; i++)
		report(pruner, batch->pid, space_find(process->space, pages[i]), true);
	if (pruner->setup.touch == PRUNE_TOUCH_PROCESSES &&
	    notes_of(process)->sampled_in != pruner->file)
		touch_process(pruner, process);
	notes_of(process)->sampled_in = pruner->file;
}

static int apply_batch(struct pruner *pruner, struct sample_batch *batch, uint64_t time,
		       struct error *err)
{
	struct process *process = task_table_expect(&pruner->table, batch->pid);

	sample_log_activate(&pruner->sample_log, batch);
	if (!process)
		return error_no_memory(err);
	touch_sampled(pruner, process, batch);
	return write_process(pruner, process, time, err);
}

/* perf inject --jit makes mappings with the times in the dump, so a description that came after
 * them would undo them. */
static bool is_jit_dump(const struct mapping *mapping)
{
	const char *name = strrchr(mapping->file->path, '/');

	return name && name[1] == 'j' && !fnmatch("/jit-[0-9]*.dump", name, 0);
}

static int write_before_shedding(void *context, struct process *process, struct error *err)
{
	struct pruner *pruner = context;

	TRY(write_process(pruner, process, pruner->now, err));
	touch_process(pruner, process);
	pruner->stats.overflows++;
	return 0;
}

static int after_mapping(struct pruner *pruner, struct process *process,
			 const struct mmap_record *record, uint64_t time, struct error *err)
{
	const struct mapping *mapping = space_find(process->space, record->start);
	enum prune_touch touch = pruner->setup.touch;

	if (!mapping)
		return 0;
	report(pruner, record->pid, mapping,
	       touch == PRUNE_TOUCH_ALL ||
		       (touch == PRUNE_TOUCH_PROCESSES &&
			notes_of(process)->sampled_in == pruner->file) ||
		       (!mapping->file->anonymous &&
			sample_log_touch(&pruner->sample_log, record->pid, time, mapping->start,
					 mapping->end)));
	if (is_jit_dump(mapping))
		TRY(write_process(pruner, process, time, err));
	/* A description reaches the writer in one burst, so one process gets only a share. */
	if (process->grown > pruner->setup.table_cap / 8) {
		TRY(write_before_shedding(pruner, process, err));
		task_table_shed(&pruner->table, process);
	}
	return task_table_shrink(&pruner->table, pruner->setup.table_cap, write_before_shedding,
				 pruner, err);
}

static int write_record(struct pruner *pruner, const struct perf_event_header *record,
			uint64_t time, struct error *err)
{
	if (pruner_keeps(pruner, record) || !pruner_writes_kind(pruner, record))
		return 0;
	return describe_copy(&pruner->describer, record_event(pruner->setup.schema, record), record,
			     time, err);
}

/* The birth of a process. It starts out unwritten, unless its id is being sampled. */
static int apply_birth(struct pruner *pruner, const struct task_record *record, uint64_t time,
		       struct error *err)
{
	struct process *parent = task_table_process(&pruner->table, record->ppid);
	/* No description can give a child mappings that the table has shed, or JIT code under its
	 * maker's pid. Only the real FORK does. */
	bool cloned = parent &&
		      (parent->partial || parent->anonymous_code || notes_of(parent)->unsure) &&
		      !(record->header.misc & PERF_RECORD_MISC_FORK_EXEC);
	bool unsure = pruner->spilling || (cloned && notes_of(parent)->unsure);

	const struct process *before = task_table_process(&pruner->table, record->pid);
	/* A scan does not make it another process. */
	uint32_t sampled_in = before && (record->header.misc & PERF_RECORD_MISC_FORK_EXEC)
				      ? notes_of(before)->sampled_in
				      : 0;

	if (cloned)
		TRY(write_process(pruner, parent, just_before(time), err));
	if (cloned || pruner->spilling)
		TRY(write_record(pruner, &record->header, time, err));
	if (task_table_apply(&pruner->table, pruner->describer.event, &record->header) < 0)
		return error_no_memory(err);

	struct process *child = task_table_process(&pruner->table, record->pid);

	notes_of(child)->sampled_in = sampled_in;
	if (cloned)
		notes_of(child)->cloned_in = pruner->file;
	if (unsure)
		notes_of(child)->written_in = pruner->file;
	notes_of(child)->unsure = unsure;
	if (!sample_log_cover(&pruner->sample_log, record->pid, time))
		return 0;
	touch_process(pruner, child);
	notes_of(child)->sampled_in = pruner->file;
	return write_process(pruner, child, time, err);
}

/* A spill replays records while older ones are still in other rings. Readers sort them, but the
 * table cannot, so until its next exec such a process must not lend a description to a child. */
static void note_certainty(const struct pruner *pruner, struct process *process,
			   const struct perf_event_header *record)
{
	if (pruner->spilling)
		notes_of(process)->unsure = true;
	else if (record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC))
		notes_of(process)->unsure = false;
}

/* The dead stay in the table for a while. The mappings of one that is in the file are needed again
 * only to open another file, or to tell which images its last samples lie in. */
static void after_exit(struct pruner *pruner, struct process *process)
{
	if (!pruner->setup.segmented && !pruner->setup.on_mapping && process->leader.exited &&
	    is_written(pruner, process))
		task_table_shed(&pruner->table, process);
}

static int pruner_apply(struct pruner *pruner, const struct perf_event_header *record,
			uint64_t time, struct error *err)
{
	const struct task_record *fork = (const void *)record;
	uint32_t pid = task_record_pid(record);

	if (record->type == PERF_RECORD_FORK && fork->pid == fork->tid &&
	    !pruner->table.forks_unseen)
		return apply_birth(pruner, fork, time, err);

	struct process *process = task_table_process(&pruner->table, pid);

	if (!process && (pruner->spilling || sample_log_cover(&pruner->sample_log, pid, time))) {
		process = task_table_expect(&pruner->table, pid);
		if (!process)
			return error_no_memory(err);
		notes_of(process)->written_in = pruner->file;
	}
	/* A straggler may not come before the description, whose FORK would undo it. */
	if (is_written(pruner, process))
		TRY(write_record(pruner, record, MAX(time, notes_of(process)->written_at), err));
	if (task_table_apply(&pruner->table, record_event(pruner->setup.schema, record), record) <
	    0)
		return error_no_memory(err);
	process = task_table_process(&pruner->table, pid);
	if (!process)
		return 0;
	note_certainty(pruner, process, record);
	if (record->type == PERF_RECORD_EXIT)
		after_exit(pruner, process);
	return record_is_mapping(record)
		       ? after_mapping(pruner, process, (const void *)record, time, err)
		       : 0;
}

static int queue_sample_log(struct pruner *pruner, struct error *err)
{
	struct batch_record record = { { RECORD_BATCH, 0, sizeof(record) } };

	while ((record.batch = sample_log_close_one(&pruner->sample_log)))
		if (timeline_add(&pruner->queue, &record.header, just_before(record.batch->first)) <
		    0)
			return error_no_memory(err);
	return pruner->sample_log.failed ? error_no_memory(err) : 0;
}

static struct sample_batch *batch_in(const struct perf_event_header *record)
{
	return record->type == RECORD_BATCH ? ((const struct batch_record *)record)->batch : NULL;
}

static int pruner_advance(struct pruner *pruner, uint64_t horizon, struct error *err)
{
	/* A batch that is applied twice would be in the active list twice, as a loop. */
	if (pruner->replaying)
		return error_plain(err, ECANCELED, "pruning cannot go on after a failure");
	TRY(queue_sample_log(pruner, err));

	size_t count = timeline_sort(&pruner->queue, horizon);

	pruner->replaying = true;
	for (size_t i = 0; i < count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);
		uint64_t time = pruner->queue.entries[i].time;

		pruner->now = MAX(pruner->now, time);
		if (batch_in(record))
			TRY(apply_batch(pruner, batch_in(record), time, err));
		else
			TRY(pruner_apply(pruner, record, time, err));
	}
	if (timeline_drop(&pruner->queue, count) < 0)
		return error_no_memory(err);
	pruner->replaying = false;
	sample_log_expire(&pruner->sample_log, horizon);
	if (horizon != UINT64_MAX)
		pruner->now = MAX(pruner->now, just_before(horizon));
	return describe_flush(&pruner->describer, err);
}

static int write_all(struct pruner *pruner, uint64_t time, struct error *err)
{
	struct hashmap_slot *cursor = NULL;

	for (struct process *process; (process = task_table_next(&pruner->table, &cursor));)
		TRY(write_process(pruner, process, time, err));
	return 0;
}

static int pruner_spill(struct pruner *pruner, struct error *err)
{
	TRY(write_all(pruner, just_before(pruner->horizon), err));
	pruner->spilling = true;
	pruner->stats.overflows++;
	TRY(pruner_advance(pruner, UINT64_MAX, err));
	pruner->spilled_until = pruner->now;
	return 0;
}

static void peek_at(struct pruner *pruner, const struct sample_batch *batch)
{
	struct process *process = batch ? task_table_process(&pruner->table, batch->pid) : NULL;

	if (process)
		touch_sampled(pruner, process, batch);
}

void prune_stage_peek(struct stage *stage)
{
	struct pruner *pruner = CONTAINER_OF(stage, struct pruner, stage);

	for (size_t i = 0; i < pruner->queue.count; i++)
		peek_at(pruner, batch_in(timeline_record(&pruner->queue, i)));
	for (const struct sample_batch *open = pruner->sample_log.open; open; open = open->next)
		peek_at(pruner, open);
}

/* Collects the processes with samples past the horizon, and those that they come from. */
static int find_needed(struct pruner *pruner, struct hashmap *needed)
{
	for (struct sample_batch *active = pruner->sample_log.active; active; active = active->next)
		TRY(hashmap_put(needed, active->pid, pruner));
	for (size_t i = pruner->queue.count; i--;) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (batch_in(record))
			TRY(hashmap_put(needed, batch_in(record)->pid, pruner));
	}
	for (size_t i = pruner->queue.count; i--;) {
		const struct task_record *fork = (const void *)timeline_record(&pruner->queue, i);

		if (fork->header.type == PERF_RECORD_FORK && hashmap_get(needed, fork->pid))
			TRY(hashmap_put(needed, fork->ppid, pruner));
	}
	return 0;
}

/* Replaying the queue now would be too early: older records may still be in the rings. */
static int pruner_end_file(struct pruner *pruner, struct error *err)
{
	AUTO(hashmap_done) struct hashmap needed = { 0 };

	TRY(queue_sample_log(pruner, err));
	timeline_sort(&pruner->queue, 0);
	if (find_needed(pruner, &needed) < 0)
		return error_no_memory(err);
	hashmap_for_each(slot, &needed)
		TRY(write_process(pruner, task_table_process(&pruner->table, (uint32_t)slot->key),
				  just_before(pruner->horizon), err));
	for (size_t i = 0; i < pruner->queue.count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (!batch_in(record) && hashmap_get(&needed, task_record_pid(record)))
			TRY(write_record(pruner, record, pruner->queue.entries[i].time, err));
	}
	return describe_flush(&pruner->describer, err);
}

static int pruner_begin_file(struct pruner *pruner, struct error *err)
{
	struct hashmap_slot *cursor = NULL;

	pruner->file++;
	for (struct process *process; (process = task_table_next(&pruner->table, &cursor));) {
		if (pruner->kept_parts)
			TRY(describe_process(&pruner->describer, &pruner->table, process,
					     pruner->kept_parts, 0, err));
		if (pruner->setup.touch == PRUNE_TOUCH_ALL)
			touch_process(pruner, process);
	}
	if (pruner->spilling)
		TRY(write_all(pruner, 0, err));

	/* The table has yet to see these, and they passed into the file before. */
	for (size_t i = 0; i < pruner->queue.count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (!batch_in(record) && pruner_keeps(pruner, record) &&
		    pruner_writes_kind(pruner, record))
			TRY(describe_copy(&pruner->describer,
					  record_event(pruner->setup.schema, record), record,
					  pruner->queue.entries[i].time, err));
	}
	return describe_flush(&pruner->describer, err);
}

static struct pruner *pruner_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct pruner, stage);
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
	    record->type != PERF_RECORD_READ && record->type != PERF_RECORD_ITRACE_START &&
	    record->type != PERF_RECORD_CALLCHAIN_DEFERRED)
		return;

	struct record_origin origin = record_origin(event, record);

	sample_log_add(&pruner->sample_log, origin.pid, origin.time);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE &&
	    record->size >= event->trailer_size + sizeof(struct comm_record))
		sample_log_add(&pruner->sample_log, task_record_pid(record), origin.time);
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
		return sample_log_add_samples(&pruner->sample_log, pruner->setup.schema, record,
					      end);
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
	if (timeline_bytes(&pruner->queue) + pruner->sample_log.bytes > pruner->setup.queue_cap)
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
	TRY(pruner_end_file(pruner_of(stage), err));
	TRY(stage_segment(stage->next, err));
	return pruner_begin_file(pruner_of(stage), err);
}

static void prune_free(struct stage *stage)
{
	struct pruner *pruner = pruner_of(stage);

	task_table_done(&pruner->table);
	timeline_done(&pruner->queue);
	sample_log_done(&pruner->sample_log);
	buf_done(&pruner->describer.out);
	free(pruner);
}

/* Whether a sample can hold a user address other than the one that it was taken at. */
static bool samples_look_back(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.sample_type &
		    (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_ADDR | PERF_SAMPLE_BRANCH_STACK |
		     PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER))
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
	pruner->file = 1;
	pruner->describer = (struct describer){ setup->schema->events[0], setup->kinds, next };
	if (setup->keep_all)
		pruner->kept_parts = DESCRIBE_TASKS | DESCRIBE_MAPPINGS;
	else if (prune_keeps_names(setup->schema))
		pruner->kept_parts = DESCRIBE_TASKS;
	pruner->watching = !setup->keep_all || setup->on_mapping;
	pruner->sample_log.want_pages = setup->on_mapping && setup->touch == PRUNE_TOUCH_PAGES;
	pruner->sample_log.modules = setup->modules;
	task_table_init(&pruner->table);
	pruner->table.notes_size = sizeof(struct prune_notes);
	pruner->table.keep_old_image = samples_look_back(setup->schema);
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

	return pruner->watching && process && !notes_of(process)->sampled_in;
}
