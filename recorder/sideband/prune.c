#include <string.h>

#include "common/sideband_kinds.h"
#include "recorder/sideband/pruner.h"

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
static void sight_other(struct pruner *pruner, const struct schema_event *event,
			const struct perf_event_header *record)
{
	if (record->type != PERF_RECORD_SWITCH && record->type != PERF_RECORD_SWITCH_CPU_WIDE &&
	    record->type != PERF_RECORD_READ && record->type != PERF_RECORD_ITRACE_START &&
	    record->type != PERF_RECORD_CALLCHAIN_DEFERRED)
		return;

	struct record_origin origin = record_origin(event, record);

	sightings_add(&pruner->sightings, origin.pid, origin.time);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE &&
	    record->size >= event->trailer_size + sizeof(struct comm_record))
		sightings_add(&pruner->sightings, task_record_pid(record), origin.time);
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
		sight_other(pruner, event, record);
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
		return sightings_add_samples(&pruner->sightings, pruner->setup.schema, record, end);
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
	if (timeline_bytes(&pruner->queue) + pruner->sightings.bytes > pruner->setup.queue_cap)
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
	sightings_done(&pruner->sightings);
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
	pruner->sightings.want_pages = setup->on_mapping && setup->touch == PRUNE_TOUCH_PAGES;
	pruner->sightings.modules = setup->modules;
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

	task_table_doubt(&pruner->table);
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
