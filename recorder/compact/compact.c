#include "recorder/compact/compact.h"

#include "common/notice.h"
#include "common/units.h"
#include "recorder/compact/fields.h"
#include "recorder/compact/interval.h"
#include "recorder/tasks/timeline.h"

/* Of what is remembered from one interval to the next, in stack caps. Then all is written anew. */
#define MEMORY_SHARE 2

struct compactor {
	struct stage stage;
	struct compact_setup setup;
	struct schema schema;
	struct compact_stats stats;

	struct timeline queue;
	uint64_t now; /* of the newest record that has been applied */
	bool failed;
	struct task_table tasks;
	struct addresses addresses;
	struct interval interval;
	struct emitter emitter;
	uint64_t taken[];
};

static struct compactor *compactor_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct compactor, stage);
}

static void begin_tasks(struct compactor *compactor)
{
	task_table_init(&compactor->tasks);
	compactor->tasks.notes_size = sizeof(struct interval_notes);
	compactor->tasks.keep_old_image = true;
}

static void forget_written(struct compactor *compactor)
{
	emitter_forget(&compactor->emitter);
	addresses_clear(&compactor->addresses);
	interval_forget_ids(&compactor->interval);
}

static bool remembers_too_much(const struct compactor *compactor)
{
	return emitter_bytes(&compactor->emitter) + addresses_bytes(&compactor->addresses) +
		       key_table_bytes(&compactor->interval.merged_ids) >
	       MEMORY_SHARE * compactor->setup.stacks_cap;
}

static int end_interval(struct compactor *compactor, struct error *err)
{
	uint64_t brief_from = compactor->now - MIN(compactor->now, compactor->setup.interval_ns);

	if (interval_is_empty(&compactor->interval))
		return 0;
	compactor->stats.intervals++;
	TRY(interval_end(&compactor->interval, &compactor->emitter, brief_from,
			 &compactor->stats.samples_out, err));
	emit_exits(&compactor->emitter, &compactor->tasks);
	if (remembers_too_much(compactor)) {
		emit_exits(&compactor->emitter, NULL);
		forget_written(compactor);
	}
	return emit_flush(&compactor->emitter, err);
}

static int apply_sample(struct compactor *compactor, const struct schema_event *event,
			const struct perf_event_header *record, struct error *err)
{
	struct sample sample;

	if (sample_parse(event, record, &sample) < 0) {
		compactor->stats.malformed++;
		return 0;
	}
	if (interval_is_empty(&compactor->interval))
		compactor->emitter.time = MAX(compactor->emitter.time, MAX(compactor->now, 1) - 1);
	if (interval_add(&compactor->interval, compactor->schema.events[event->index], record->misc,
			 &sample) < 0)
		return error_no_memory(err);

	const struct process *process = task_table_process(&compactor->tasks, sample.origin.pid);

	compactor->stats.unsure += process && process->partial;
	compactor->stats.samples_in++;
	compactor->taken[event->index]++;
	if (interval_bytes(&compactor->interval) <= compactor->setup.stacks_cap &&
	    !remembers_too_much(compactor))
		return 0;
	compactor->stats.ended_early++;
	return end_interval(compactor, err);
}

static int apply_to_tasks(struct compactor *compactor, const struct schema_event *event,
			  const struct perf_event_header *record, struct error *err)
{
	if (task_table_apply(&compactor->tasks, event, record) < 0)
		return error_no_memory(err);

	const struct process *process =
		task_table_process(&compactor->tasks, task_record_pid(record));

	if (process && record_is_exec(record))
		*(struct interval_notes *)process_notes(process) = (struct interval_notes){ 0 };
	if (!process || !record_is_mapping(record))
		return 0;

	const struct mapping *mapping =
		space_find(process->space, ((const struct mmap_record *)record)->start);

	compactor->stats.met_jitdump |= mapping && mapping_is_jitdump(mapping);
	return task_table_shrink(&compactor->tasks, TASK_TABLE_CAP, NULL, NULL, err);
}

/* Such a record goes before the interval's samples, so they must not be those of older code. */
static bool changes_sampled_code(const struct compactor *compactor,
				 const struct perf_event_header *record)
{
	const struct ksymbol_record *symbol = (const void *)record;
	const struct mmap_record *mapping = (const void *)record;

	if (record->type == PERF_RECORD_KSYMBOL)
		return interval_touches(&compactor->interval, symbol->address, symbol->length);
	return record_is_mapping(record) &&
	       interval_touches(&compactor->interval, mapping->start, mapping->length);
}

static int apply_other(struct compactor *compactor, const struct schema_event *event,
		       const struct perf_event_header *record, uint64_t time, struct error *err)
{
	if (time && changes_sampled_code(compactor, record))
		TRY(end_interval(compactor, err));
	if (time && interval_is_empty(&compactor->interval))
		compactor->emitter.time = MAX(compactor->emitter.time, time - 1);
	emit_copy(&compactor->emitter, event, record);
	return 0;
}

/* `time` is 0 for a record that takes effect where it stands. */
static int apply(struct compactor *compactor, const struct perf_event_header *record, uint64_t time,
		 struct error *err)
{
	const struct schema_event *event = record_event(compactor->setup.schema, record);
	uint64_t first = compactor->interval.first_time;

	if (!compactor->setup.ended_by_caller && time > first &&
	    time - first >= compactor->setup.interval_ns)
		TRY(end_interval(compactor, err));
	compactor->now = MAX(compactor->now, time);
	if (record->type == PERF_RECORD_SAMPLE)
		return apply_sample(compactor, event, record, err);
	if (task_table_takes(event, record))
		return apply_to_tasks(compactor, event, record, err);
	return apply_other(compactor, event, record, time, err);
}

static int apply_oldest(struct compactor *compactor, size_t count, struct error *err)
{
	struct timeline *queue = &compactor->queue;

	/* What has been applied is still in the queue. */
	if (compactor->failed)
		return error_plain(err, ECANCELED, "folding cannot go on after a failure");
	compactor->failed = true;
	for (size_t i = 0; i < count; i++)
		TRY(apply(compactor, timeline_record(queue, i), queue->entries[i].time, err));
	if (timeline_drop(queue, count) < 0)
		return error_no_memory(err);
	compactor->failed = false;
	return 0;
}

static int take(struct compactor *compactor, const struct perf_event_header *record,
		struct error *err)
{
	const struct schema_event *event = record_event(compactor->setup.schema, record);
	uint64_t time = record_time(event, record);

	if (record->type >= RECORD_USER_FIRST) {
		emit_copy(&compactor->emitter, NULL, record);
		return 0;
	}
	if (!record_is_whole(event, record) || event->index >= compactor->schema.count) {
		compactor->stats.malformed++;
		return 0;
	}
	if (record->type == PERF_RECORD_CALLCHAIN_DEFERRED) {
		int rc = error_plain(err, ENOTSUP, "--compact cannot fold deferred call chains");

		error_hint(err, "record without 'defer'");
		return rc;
	}
	if (!time || time == UINT64_MAX)
		return apply(compactor, record, 0, err);
	return timeline_add(&compactor->queue, record, time) < 0 ? error_no_memory(err) : 0;
}

static int compact_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct compactor *compactor = compactor_of(stage);
	size_t cap = compactor->setup.queue_cap;

	record_for_each(record, data, size)
		TRY(take(compactor, record, err));
	if (cap && timeline_bytes(&compactor->queue) > cap) {
		uint64_t before = compactor->stats.samples_in;

		TRY(apply_oldest(compactor, timeline_sort(&compactor->queue, UINT64_MAX) / 2, err));
		compactor->stats.unsure += compactor->stats.samples_in - before;
	}
	return emit_flush(&compactor->emitter, err);
}

static int end_round(struct compactor *compactor, struct error *err)
{
	TRY(emit_flush(&compactor->emitter, err));
	return stage_round(compactor->stage.next, compactor->emitter.time, err);
}

static int compact_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct compactor *compactor = compactor_of(stage);

	TRY(apply_oldest(compactor, timeline_sort(&compactor->queue, horizon), err));
	return end_round(compactor, err);
}

int compact_stage_end_interval(struct stage *stage, struct error *err)
{
	TRY(end_interval(compactor_of(stage), err));
	return end_round(compactor_of(stage), err);
}

static int end_file(struct compactor *compactor, struct error *err)
{
	TRY(apply_oldest(compactor, timeline_sort(&compactor->queue, UINT64_MAX), err));
	TRY(end_interval(compactor, err));
	return emit_flush(&compactor->emitter, err);
}

static int compact_flush(struct stage *stage, struct error *err)
{
	TRY(end_file(compactor_of(stage), err));
	return stage_flush(stage->next, err);
}

static int compact_segment(struct stage *stage, struct error *err)
{
	struct compactor *compactor = compactor_of(stage);

	TRY(end_file(compactor, err));
	forget_written(compactor);
	task_table_done(&compactor->tasks);
	begin_tasks(compactor);
	return stage_segment(stage->next, err);
}

static void compact_free(struct stage *stage)
{
	struct compactor *compactor = compactor_of(stage);

	emitter_done(&compactor->emitter);
	interval_done(&compactor->interval);
	addresses_done(&compactor->addresses);
	task_table_done(&compactor->tasks);
	timeline_done(&compactor->queue);
	schema_done(&compactor->schema);
	free(compactor);
}

int compact_stage_new(const struct compact_setup *setup, struct stage **ret, struct error *err)
{
	static const struct stage_ops ops = { compact_records, compact_round, compact_flush,
					      compact_segment, compact_free };

	TRY(compact_check_schema(setup->schema, setup->ignored_fields, err));

	AUTO_FREE struct compactor *compactor =
		calloc(1, sizeof(*compactor) + setup->schema->count * sizeof(uint64_t));

	if (!compactor || compact_make_schema(setup->schema, &compactor->schema) < 0)
		return error_no_memory(err);
	compactor->stage.ops = &ops;
	compactor->setup = *setup;
	compactor->stats.taken = compactor->taken;
	begin_tasks(compactor);
	compactor->addresses.pool = &compactor->tasks.pool;
	compactor->interval = (struct interval){ &compactor->tasks, &compactor->addresses };
	emitter_init(&compactor->emitter, &compactor->schema, &compactor->addresses,
		     &compactor->stage);
	*ret = &TAKE(compactor)->stage;
	return 0;
}

const struct schema *compact_stage_schema(const struct stage *stage)
{
	return &compactor_of(stage)->schema;
}

const struct compact_stats *compact_stage_stats(const struct stage *stage)
{
	return &compactor_of(stage)->stats;
}

void compact_report(const struct compact_stats *stats, bool again)
{
	notice("folded %s %ssamples into %s, over %s interval%s",
	       format_count(stats->samples_in).text, again ? "folded " : "",
	       format_count(stats->samples_out).text, format_count(stats->intervals).text,
	       stats->intervals == 1 ? "" : "s");
	if (stats->ended_early)
		notice("intervals that ended early, with a full table: %s",
		       format_count(stats->ended_early).text);
	if (stats->malformed)
		notice("malformed records that were left out: %s",
		       format_count(stats->malformed).text);
	if (stats->unsure)
		notice("folding reached a memory cap, so up to %s samples may have a wrong name or "
		       "no symbol",
		       format_count(stats->unsure).text);
	if (stats->met_jitdump)
		notice("perf inject --jit needs the times that folding gives up: run it on a full "
		       "capture, and lrec prune --compact on its result");
}
