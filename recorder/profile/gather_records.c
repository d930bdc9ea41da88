/* A capture's records are put in time order. The sideband goes to the task table and the resolver,
 * and samples to gather_samples.c. */
#include "common/tally.h"
#include "common/units.h"
#include "recorder/derive/deferred.h"
#include "recorder/profile/advice.h"
#include "recorder/profile/gatherer.h"

static int name_cgroup(struct gatherer *gatherer, const struct schema_event *event,
		       const struct perf_event_header *record)
{
	const char *path = gatherer->needs_owners ? record_cgroup_path(event, record) : NULL;

	return path ? owners_add_path(&gatherer->owners, record_u64(record, sizeof(*record)), path)
		    : 0;
}

static int apply(struct gatherer *gatherer, const struct schema_event *event,
		 const struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_SAMPLE)
		return gatherer_take_sample(gatherer, event, record);
	if (record->type == PERF_RECORD_CGROUP)
		return name_cgroup(gatherer, event, record);
	if (!task_table_takes(event, record)) {
		if (resolver_apply(gatherer->resolver, event, record))
			frame_namer_kernel_changed(gatherer->namer);
		return 0;
	}
	TRY(task_table_apply(&gatherer->tasks, event, record));

	struct process *process = task_table_process(&gatherer->tasks, task_record_pid(record));

	if (process && (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2))
		frame_namer_process_changed(process);
	return 0;
}

static void note_trouble(struct gatherer *gatherer, const struct schema_event *event,
			 const struct perf_event_header *record)
{
	/* A deferred chain gets this far only if no event asks for them. */
	if (!record_is_whole(event, record) || record->type == PERF_RECORD_CALLCHAIN_DEFERRED)
		gatherer->profile->malformed++;
	else if (record->type == PERF_RECORD_LOST)
		gatherer->lost_records += ((const struct lost_record *)record)->count;
	else if (record->type == PERF_RECORD_LOST_SAMPLES)
		gatherer->lost_samples += ((const struct lost_samples_record *)record)->count;
	else if (record->type == PERF_RECORD_THROTTLE)
		gatherer->profile->throttles++;
}

static int take(struct gatherer *gatherer, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(gatherer->schema, record);
	uint64_t time = record_time(event, record);

	if (!event) {
		gatherer->profile->malformed += record->type < RECORD_USER_FIRST;
		return record->type == RECORD_HEADER_BUILD_ID ? apply(gatherer, NULL, record) : 0;
	}
	if (record->type != PERF_RECORD_SAMPLE && !record_type_is_sideband(record->type)) {
		note_trouble(gatherer, event, record);
		return 0;
	}
	if (!time || time == UINT64_MAX)
		return apply(gatherer, event, record);
	return timeline_add(&gatherer->queue, record, time);
}

static int gatherer_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	record_for_each(record, data, size)
		if (take(CONTAINER_OF(stage, struct gatherer, stage), record) < 0)
			return error_no_memory(err);
	return 0;
}

static int gatherer_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct gatherer *gatherer = CONTAINER_OF(stage, struct gatherer, stage);
	size_t count = timeline_sort(&gatherer->queue, horizon + (horizon < UINT64_MAX));

	for (size_t i = 0; i < count; i++) {
		const struct perf_event_header *record = timeline_record(&gatherer->queue, i);
		const struct schema_event *event = record_event(gatherer->schema, record);

		if (event && apply(gatherer, event, record) < 0)
			return error_no_memory(err);
	}
	if (timeline_drop(&gatherer->queue, count) < 0 || gatherer->resolver->failed ||
	    gatherer->profile->labels->failed)
		return error_no_memory(err);
	return 0;
}

static int gatherer_flush(struct stage *stage, struct error *err)
{
	return gatherer_round(stage, UINT64_MAX, err);
}

/* What came before any damage is counted in full. */
static int feed(struct reader *reader, struct stage *first, struct error *err)
{
	int rc = reader_run(reader, first, err);

	if (rc == -EBADMSG)
		TRY(stage_flush(first, err));
	return rc;
}

/* perf leaves deferred call chains apart from their samples. */
static int feed_joined(struct gatherer *gatherer, struct reader *reader, struct stage *next,
		       struct error *err)
{
	struct stage *joiner = NULL;

	if (!schema_defers(&gatherer->capture->schema))
		return feed(reader, next, err);
	TRY(deferred_stage_new(&gatherer->capture->schema, 0, &joiner, err));
	joiner->next = next;

	int rc = feed(reader, joiner, err);
	uint64_t unjoined = deferred_stage_stats(joiner)->unjoined;

	if (unjoined)
		profile_warn(gatherer->profile,
			     "%s samples of %s have only kernel frames, since their deferred call "
			     "chains never came",
			     format_count(unjoined).text, gatherer->capture->name);
	joiner->ops->free(joiner);
	return rc;
}

int gatherer_replay(struct gatherer *gatherer, struct reader *reader, struct error *err)
{
	static const struct stage_ops ops = { gatherer_records, gatherer_round, gatherer_flush };
	struct stage *unwinder = NULL;

	gatherer->stage.ops = &ops;
	gatherer->schema = &gatherer->capture->schema;
	if (!schema_can_unwind(gatherer->schema))
		return feed_joined(gatherer, reader, &gatherer->stage, err);
	TRY(unwind_stage_new(gatherer->capture, resolver_cache(gatherer->resolver), &unwinder,
			     err));
	unwinder->next = &gatherer->stage;
	gatherer->schema = unwind_stage_schema(unwinder);

	int rc = feed_joined(gatherer, reader, unwinder, err);

	advise_on_unwinding(gatherer->profile, gatherer->capture->name,
			    unwind_stage_stats(unwinder));
	stage_free_chain(unwinder);
	return rc;
}
