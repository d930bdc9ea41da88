/* Replays sideband and sightings in time order. A process is described just before its first
 * sample in a file, and from then on its records pass. */
#include <fnmatch.h>
#include <string.h>
#include <sys/mman.h>

#include "common/sideband_kinds.h"
#include "recorder/sideband/pruner.h"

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

static void touch_sighted(const struct pruner *pruner, struct process *process,
			  const struct sighting *sighting)
{
	const uint64_t *pages = (const uint64_t *)sighting->pages.data;

	for (size_t i = 0; i < sighting->pages.size / 8; i++)
		report(pruner, sighting->pid, space_find(process->space, pages[i]), true);
	if (pruner->setup.touch == PRUNE_TOUCH_PROCESSES &&
	    notes_of(process)->sampled_in != pruner->file)
		touch_process(pruner, process);
	notes_of(process)->sampled_in = pruner->file;
}

static int apply_sighting(struct pruner *pruner, struct sighting *sighting, uint64_t time,
			  struct error *err)
{
	struct process *process = task_table_expect(&pruner->table, sighting->pid);

	sightings_activate(&pruner->sightings, sighting);
	if (!process)
		return error_no_memory(err);
	touch_sighted(pruner, process, sighting);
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
			sightings_touch(&pruner->sightings, record->pid, time, mapping->start,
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
	if (!sightings_cover(&pruner->sightings, record->pid, time))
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

int pruner_apply(struct pruner *pruner, const struct perf_event_header *record, uint64_t time,
		 struct error *err)
{
	const struct task_record *fork = (const void *)record;
	uint32_t pid = task_record_pid(record);

	if (record->type == PERF_RECORD_FORK && fork->pid == fork->tid &&
	    !pruner->table.forks_unseen)
		return apply_birth(pruner, fork, time, err);

	struct process *process = task_table_process(&pruner->table, pid);

	if (!process && (pruner->spilling || sightings_cover(&pruner->sightings, pid, time))) {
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

static int queue_sightings(struct pruner *pruner, struct error *err)
{
	struct sighting_record record = { { RECORD_SIGHTING, 0, sizeof(record) } };

	while ((record.sighting = sightings_close_one(&pruner->sightings)))
		if (timeline_add(&pruner->queue, &record.header,
				 just_before(record.sighting->first)) < 0)
			return error_no_memory(err);
	return pruner->sightings.failed ? error_no_memory(err) : 0;
}

static struct sighting *sighting_in(const struct perf_event_header *record)
{
	return record->type == RECORD_SIGHTING ? ((const struct sighting_record *)record)->sighting
					       : NULL;
}

int pruner_advance(struct pruner *pruner, uint64_t horizon, struct error *err)
{
	/* A sighting that is applied twice would be in the active list twice, as a loop. */
	if (pruner->replaying)
		return error_plain(err, ECANCELED, "pruning cannot go on after a failure");
	TRY(queue_sightings(pruner, err));

	size_t count = timeline_sort(&pruner->queue, horizon);

	pruner->replaying = true;
	for (size_t i = 0; i < count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);
		uint64_t time = pruner->queue.entries[i].time;

		pruner->now = MAX(pruner->now, time);
		if (sighting_in(record))
			TRY(apply_sighting(pruner, sighting_in(record), time, err));
		else
			TRY(pruner_apply(pruner, record, time, err));
	}
	if (timeline_drop(&pruner->queue, count) < 0)
		return error_no_memory(err);
	pruner->replaying = false;
	sightings_expire(&pruner->sightings, horizon);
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

int pruner_spill(struct pruner *pruner, struct error *err)
{
	TRY(write_all(pruner, just_before(pruner->horizon), err));
	pruner->spilling = true;
	pruner->stats.overflows++;
	TRY(pruner_advance(pruner, UINT64_MAX, err));
	pruner->spilled_until = pruner->now;
	return 0;
}

static void peek_at(struct pruner *pruner, const struct sighting *sighting)
{
	struct process *process =
		sighting ? task_table_process(&pruner->table, sighting->pid) : NULL;

	if (process)
		touch_sighted(pruner, process, sighting);
}

void prune_stage_peek(struct stage *stage)
{
	struct pruner *pruner = CONTAINER_OF(stage, struct pruner, stage);

	for (size_t i = 0; i < pruner->queue.count; i++)
		peek_at(pruner, sighting_in(timeline_record(&pruner->queue, i)));
	for (const struct sighting *open = pruner->sightings.open; open; open = open->next)
		peek_at(pruner, open);
}

/* Collects the processes with samples past the horizon, and those that they come from. */
static int find_needed(struct pruner *pruner, struct hashmap *needed)
{
	for (struct sighting *active = pruner->sightings.active; active; active = active->next)
		TRY(hashmap_put(needed, active->pid, pruner));
	for (size_t i = pruner->queue.count; i--;) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (sighting_in(record))
			TRY(hashmap_put(needed, sighting_in(record)->pid, pruner));
	}
	for (size_t i = pruner->queue.count; i--;) {
		const struct task_record *fork = (const void *)timeline_record(&pruner->queue, i);

		if (fork->header.type == PERF_RECORD_FORK && hashmap_get(needed, fork->pid))
			TRY(hashmap_put(needed, fork->ppid, pruner));
	}
	return 0;
}

/* Replaying the queue now would be too early: older records may still be in the rings. */
int pruner_end_file(struct pruner *pruner, struct error *err)
{
	AUTO(hashmap_done) struct hashmap needed = { 0 };

	TRY(queue_sightings(pruner, err));
	timeline_sort(&pruner->queue, 0);
	if (find_needed(pruner, &needed) < 0)
		return error_no_memory(err);
	hashmap_for_each(slot, &needed)
		TRY(write_process(pruner, task_table_process(&pruner->table, (uint32_t)slot->key),
				  just_before(pruner->horizon), err));
	for (size_t i = 0; i < pruner->queue.count; i++) {
		const struct perf_event_header *record = timeline_record(&pruner->queue, i);

		if (!sighting_in(record) && hashmap_get(&needed, task_record_pid(record)))
			TRY(write_record(pruner, record, pruner->queue.entries[i].time, err));
	}
	return describe_flush(&pruner->describer, err);
}

int pruner_begin_file(struct pruner *pruner, struct error *err)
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

		if (!sighting_in(record) && pruner_keeps(pruner, record) &&
		    pruner_writes_kind(pruner, record))
			TRY(describe_copy(&pruner->describer,
					  record_event(pruner->setup.schema, record), record,
					  pruner->queue.entries[i].time, err));
	}
	return describe_flush(&pruner->describer, err);
}
