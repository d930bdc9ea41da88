#include <string.h>
#include <sys/stat.h>

#include "common/feature_parse.h"
#include "common/tally.h"
#include "common/units.h"
#include "recorder/events/input.h"
#include "recorder/profile/gatherer.h"
#include "recorder/stacks/unwind.h"

#define FIRST_EDITION 3

static int name_cgroup(struct gatherer *gatherer, const struct schema_event *event,
		       const struct perf_event_header *record)
{
	struct labels *labels = gatherer->profile->labels;
	const size_t path_at = sizeof(*record) + sizeof(uint64_t);
	const char *path = (const char *)record + path_at;
	size_t end = record->size - event->trailer_size;

	if (end <= path_at || !memchr(path, 0, end - path_at))
		return 0;

	uint32_t label = labels_add(labels, (struct label){ path });

	return labels->failed ? -ENOMEM
			      : hashmap_put(&gatherer->cgroups, record_u64(record, sizeof(*record)),
					    labels->items[label]);
}

static int apply(struct gatherer *gatherer, const struct schema_event *event,
		 const struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_SAMPLE)
		return gather_sample(gatherer, event, record);
	if (record->type == PERF_RECORD_CGROUP)
		return name_cgroup(gatherer, event, record);
	if (!task_table_takes(event, record)) {
		if (resolver_apply(gatherer->resolver, event, record))
			gatherer->kernel_edition = ++gatherer->editions;
		return 0;
	}
	TRY(task_table_apply(&gatherer->tasks, event, record));

	struct process *process = task_table_process(&gatherer->tasks, task_record_pid(record));

	if (process && (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2))
		NOTE_EDITION(process) = 0;
	return 0;
}

static void note_trouble(struct gatherer *gatherer, const struct schema_event *event,
			 const struct perf_event_header *record)
{
	if (!record_is_whole(event, record))
		gatherer->profile->malformed++;
	else if (record->type == PERF_RECORD_LOST)
		gatherer->lost_records += ((const struct lost_record *)record)->count;
	else if (record->type == PERF_RECORD_LOST_SAMPLES)
		gatherer->lost_samples += ((const struct lost_samples_record *)record)->count;
	else if (record->type == PERF_RECORD_THROTTLE)
		gatherer->profile->throttles++;
	else if (record->type == PERF_RECORD_CALLCHAIN_DEFERRED)
		profile_warn(gatherer->profile, "deferred user call chains are left out; record "
						"without 'defer', or use a perf that knows them");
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

static void gatherer_release(struct gatherer **pointer)
{
	struct gatherer *gatherer = *pointer;

	if (!gatherer)
		return;
	hashmap_for_each(slot, &gatherer->readings)
		free(slot->value);
	hashmap_done(&gatherer->readings);
	hashmap_done(&gatherer->cgroups);
	task_table_done(&gatherer->tasks);
	timeline_done(&gatherer->queue);
	free(gatherer->events);
	free(gatherer->stack);
	free(gatherer);
}

static void warn_of_short_stacks(const struct gatherer *gatherer, const struct unwind_stats *stats)
{
	uint64_t early = stats->stacks - stats->ends[WALK_ROOT] - stats->ends[WALK_IN_EXEC];

	if (percent_of((double)early, stats->stacks) >= 1)
		profile_warn(
			gatherer->profile,
			"%s of the %s stacks in %s could not be unwound to their root, so outer "
			"functions have too low a Total; lrec prune --unwind says why",
			format_count(early).text, format_count(stats->stacks).text,
			gatherer->capture->name);
}

static int replay(struct gatherer *gatherer, struct reader *reader, struct error *err)
{
	struct stage *unwinder = NULL;

	gatherer->schema = &gatherer->capture->schema;
	gatherer->unwound = schema_can_unwind(gatherer->schema) ||
			    features_version_has(&gatherer->capture->features, "unwound");
	if (!schema_can_unwind(gatherer->schema))
		return reader_run(reader, &gatherer->stage, err);
	TRY(unwind_stage_new(gatherer->capture, resolver_cache(gatherer->resolver), &unwinder,
			     err));
	unwinder->next = &gatherer->stage;
	gatherer->schema = unwind_stage_schema(unwinder);

	int rc = reader_run(reader, unwinder, err);

	warn_of_short_stacks(gatherer, unwind_stage_stats(unwinder));
	stage_free_chain(unwinder);
	return rc;
}

/* A file that has changed since the capture was written is not the one that ran. */
static uint64_t written_at(const struct reader *reader)
{
	struct stat status;

	if (fstat(reader_fd(reader), &status) < 0 || !S_ISREG(status.st_mode))
		return 0;
	return ((uint64_t)status.st_mtime + 1) * NS_PER_SEC;
}

static void note_wall_clock(struct profile *profile, const struct features *features)
{
	struct clock_feature clock;
	const void *body = features_body(features, FEATURE_CLOCK_DATA, sizeof(clock));

	if (body && !profile->wall_offset) {
		memcpy(&clock, body, sizeof(clock));
		profile->wall_offset = clock.wall_ns - clock.clock_ns;
	}
}

int gather(struct profile *profile, const char *path, const struct sample_choice *choice,
	   struct resolver *resolver, struct error *err)
{
	static const struct stage_ops ops = { gatherer_records, gatherer_round, gatherer_flush };
	AUTO(reader_release) struct reader *reader = NULL;

	TRY(input_open(path, 0, &reader, err));

	AUTO(gatherer_release) struct gatherer *gatherer = calloc(1, sizeof(*gatherer));

	if (!gatherer)
		return error_no_memory(err);
	gatherer->stage.ops = &ops;
	gatherer->profile = profile;
	gatherer->choice = choice;
	gatherer->resolver = resolver;
	gatherer->capture = reader_capture(reader);
	gatherer->editions = gatherer->kernel_edition = FIRST_EDITION;
	task_table_init(&gatherer->tasks);
	gatherer->tasks.notes_size = sizeof(uint32_t);
	gatherer->tasks.keep_old_image = true;
	gatherer->stack = stack_new();
	if (!gatherer->stack)
		return error_no_memory(err);
	resolver_begin(resolver, profile, &gatherer->capture->features, written_at(reader));
	TRY(gather_events(gatherer, err));
	TRY(replay(gatherer, reader, err));
	/* The two kinds of record tell of the same loss. */
	profile->lost += MAX(gatherer->lost_records, gatherer->lost_samples);
	note_wall_clock(profile, &gatherer->capture->features);
	input_say_unread(gatherer->capture);
	return profile->warnings.failed ? error_no_memory(err) : 0;
}
