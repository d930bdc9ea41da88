/* One pass over a capture: its records are put in time order, the sideband goes to the task table
 * and the resolver, and each sample that is chosen is counted. */
#include "recorder/profile/gather.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/feature_parse.h"
#include "common/tally.h"
#include "recorder/events/input.h"
#include "recorder/profile/advice.h"
#include "recorder/profile/skid.h"
#include "recorder/tasks/timeline.h"

#define NAME_SIZE 32

struct gathered_event {
	struct profile_event *counted; /* NULL if it does not count */
	struct profile_event skidded;  /* joins it at the end */
	bool unwound;
};

struct gatherer {
	struct stage stage;
	struct profile *profile;
	const struct sample_choice *choice;
	struct resolver *resolver;
	const struct capture *capture;
	const struct schema *schema;   /* of the records that come in */
	struct gathered_event *events; /* by index */
	size_t event_count;

	struct timeline queue;
	struct task_table tasks;
	struct hashmap cgroups;  /* labels, by id */
	struct hashmap readings; /* a counter's last value, by id */
	uint64_t lost_records, lost_samples;

	struct frame_namer *namer;
	struct stack *stack; /* of the sample at hand */
	bool skidded;
};

static bool counts_time(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

/* One event can be recorded twice, as with two filters. Those are not summed. */
static int add_event(struct gatherer *gatherer, size_t index, struct hashmap *uses)
{
	const struct schema_event *source = gatherer->capture->schema.events[index];
	uint64_t key = hash_bytes(source->name, strlen(source->name));
	AUTO(buf_done) struct buf name = { 0 };
	size_t number = 1;

	while (hashmap_get(uses, key + number))
		number++;
	TRY(hashmap_put(uses, key + number, gatherer));
	event_add_common_name(&name, &gatherer->capture->features, source->name);
	if (number > 1)
		buf_printf(&name, " #%zu", number);

	struct profile_event *event =
		name.failed ? NULL : profile_add_event(gatherer->profile, buf_text(&name));

	if (!event)
		return -ENOMEM;
	gatherer->events[index].unwound =
		(source->attr.perf.sample_type & PERF_SAMPLE_STACK_USER)
			? schema_can_unwind(&gatherer->capture->schema)
			: features_version_has(&gatherer->capture->features, "unwound");
	event->in_ns = counts_time(&source->attr.perf);
	event->asks_chains |= !!(source->attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN);
	if (event_is_chosen(gatherer->choice->event, event->name))
		gatherer->events[index].counted = event;
	return 0;
}

static int check_fields(const struct gatherer *gatherer, const struct schema_event *event,
			struct error *err)
{
	const struct sample_choice *choice = gatherer->choice;
	const struct {
		bool needed;
		uint64_t field;
		const char *name, *hint;
	} fields[] = {
		{ choice->by == BY_CPU, PERF_SAMPLE_CPU, "CPU", "with --sample-cpu" },
		{ choice->by == BY_CGROUP, PERF_SAMPLE_CGROUP, "cgroup", "with --all-cgroups" },
		{ choice->time.from.given || choice->time.to.given, PERF_SAMPLE_TIME, "time",
		  "with --timestamp" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (!fields[i].needed || (event->attr.perf.sample_type & fields[i].field))
			continue;

		int rc = error_plain(err, ENODATA, "the samples of %s in %s have no %s",
				     event->name, gatherer->capture->name, fields[i].name);

		error_hint(err, "record %s", fields[i].hint);
		return rc;
	}
	return 0;
}

static int add_events(struct gatherer *gatherer, struct error *err)
{
	const struct schema *schema = &gatherer->capture->schema;
	AUTO(hashmap_done) struct hashmap uses = { 0 };

	gatherer->events = calloc(schema->count + 1, sizeof(*gatherer->events));
	if (!gatherer->events)
		return error_no_memory(err);
	gatherer->event_count = schema->count;
	for (size_t i = 0; i < schema->count; i++) {
		if (schema_event_is_dummy(schema->events[i]))
			continue;
		if (add_event(gatherer, i, &uses) < 0)
			return error_no_memory(err);
		if (gatherer->events[i].counted)
			TRY(check_fields(gatherer, schema->events[i], err));
	}
	return 0;
}

static const char *name_task(const struct task *task, uint32_t tid, char spare[static NAME_SIZE])
{
	if (task && task->named)
		return task->name;
	if (!tid)
		return "swapper";
	(void)snprintf(spare, NAME_SIZE, ":%" PRId32, (int32_t)tid);
	return spare;
}

static uint32_t name_group(struct gatherer *gatherer, const struct sample *sample)
{
	enum grouping by = gatherer->choice->by;
	uint32_t id = by == BY_PROCESS ? sample->origin.pid : sample->origin.tid;
	char name[NAME_SIZE], number[NAME_SIZE];
	struct label label = { name };

	if (by == BY_CPU) {
		(void)snprintf(name, sizeof(name), "%" PRId32, (int32_t)sample->origin.cpu);
	} else if (by == BY_CGROUP) {
		const struct label *known = hashmap_get(&gatherer->cgroups, sample->cgroup);

		if (known)
			return known->id;
		(void)snprintf(name, sizeof(name), "[id %" PRIu64 "]", sample->cgroup);
	} else {
		(void)snprintf(number, sizeof(number), "%" PRId32, (int32_t)id);
		label = (struct label){ name_task(task_table_task(&gatherer->tasks, id), id, name),
					number };
	}
	return labels_add(gatherer->profile->labels, label);
}

static uint64_t moment_ns(const struct profile *profile, struct moment moment)
{
	return moment.ns + (moment.relative ? profile->first_seen : 0);
}

static bool passes(const struct gatherer *gatherer, const struct record_origin *origin,
		   const char *comm)
{
	const struct sample_choice *choice = gatherer->choice;
	struct time_span span = choice->time;
	bool listed = !choice->pids.count;

	for (size_t i = 0; i < choice->pids.count; i++)
		listed |= choice->pids.items[i] == origin->pid;
	/* The kernel cuts names short. */
	return listed && (!choice->comm || !strncmp(comm, choice->comm, COMM_SIZE - 1)) &&
	       (!span.from.given || origin->time >= moment_ns(gatherer->profile, span.from)) &&
	       (!span.to.given || origin->time < moment_ns(gatherer->profile, span.to));
}

static int count(struct gatherer *gatherer, const struct schema_event *event, uint64_t weight)
{
	struct gathered_event *target = event && event->index < gatherer->event_count
						? &gatherer->events[event->index]
						: NULL;

	if (!target || !target->counted)
		return 0;
	gatherer->stack->weight = weight;
	gatherer->stack->samples = 1;
	return profile_count(gatherer->skidded ? &target->skidded : target->counted,
			     gatherer->stack);
}

/* A leader that reads its group stands for every member, each by what it has counted since. */
static int count_readings(struct gatherer *gatherer, const struct perf_event_attr *attr,
			  const struct sample *sample, bool wanted)
{
	uint64_t format = attr->read_format;
	bool group = format & PERF_FORMAT_GROUP;
	size_t times = !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
		       !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	size_t id_at = group ? 1 : 1 + times, step = id_at + 1 + !!(format & PERF_FORMAT_LOST);

	for (size_t at = group ? 1 + times : 0; at + step <= sample->read_words; at += step) {
		uint64_t value = sample->read[at], id = sample->read[at + id_at];
		uint64_t key = hash_mix(id) + (attr->inherit ? sample->origin.tid : 0);
		uint64_t *last = hashmap_get(&gatherer->readings, key);

		if (!last) {
			last = calloc(1, sizeof(*last));
			if (!last || hashmap_put(&gatherer->readings, key, last) < 0) {
				free(last);
				return -ENOMEM;
			}
		}
		if (wanted && value > *last)
			TRY(count(gatherer, schema_find(gatherer->schema, id), value - *last));
		*last = value;
	}
	return 0;
}

static void note_time(uint64_t *first, uint64_t *last, uint64_t time)
{
	*first = *first ? MIN(*first, time) : time;
	*last = MAX(*last, time);
}

static void name_sample(struct gatherer *gatherer, const struct schema_event *event,
			const struct perf_event_header *record, const struct sample *sample,
			const char *comm)
{
	struct profile *profile = gatherer->profile;
	struct frame_source source = { &event->attr.perf, record, sample,
				       task_table_process(&gatherer->tasks, sample->origin.pid),
				       gatherer->events[event->index].unwound };
	struct chain_facts facts = name_frames(gatherer->namer, &source, gatherer->stack);

	advice_judge(gatherer->resolver, &source, &facts);
	note_time(&profile->first_time, &profile->last_time, sample->origin.time);
	gatherer->skidded = facts.skidded;
	/* Samples come in runs of one task. */
	if (!gatherer->stack->comm ||
	    strcmp(comm, label_at(profile->labels, gatherer->stack->comm)->name) != 0)
		gatherer->stack->comm = labels_add(profile->labels, (struct label){ comm });
	if (gatherer->choice->by > BY_FILE)
		gatherer->stack->group = name_group(gatherer, sample);
}

static int take_sample(struct gatherer *gatherer, const struct schema_event *event,
		       const struct perf_event_header *record)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	struct profile *profile = gatherer->profile;
	struct sample sample;
	char spare[NAME_SIZE];

	if (sample_parse(event, record, &sample) < 0) {
		profile->malformed++;
		return 0;
	}
	profile->seen++;
	note_time(&profile->first_seen, &profile->last_seen, sample.origin.time);

	const struct task *task = task_table_task(&gatherer->tasks, sample.origin.tid);
	const char *comm = name_task(task, sample.origin.tid, spare);
	bool reads = sample.read && (attr->read_format & PERF_FORMAT_ID);
	bool wanted = event->index < gatherer->event_count &&
		      (reads || gatherer->events[event->index].counted) &&
		      passes(gatherer, &sample.origin, comm);

	if (wanted)
		name_sample(gatherer, event, record, &sample, comm);
	if (reads)
		return count_readings(gatherer, attr, &sample, wanted);
	return wanted ? count(gatherer, event, sample.period) : 0;
}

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
		return take_sample(gatherer, event, record);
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
	for (size_t i = 0; i < gatherer->event_count; i++)
		profile_event_done(&gatherer->events[i].skidded);
	free(gatherer->events);
	free(gatherer->stack);
	free(gatherer->namer);
	free(gatherer);
}

static int replay(struct gatherer *gatherer, struct reader *reader, struct error *err)
{
	struct stage *unwinder = NULL;

	gatherer->schema = &gatherer->capture->schema;
	if (!schema_can_unwind(gatherer->schema))
		return reader_run(reader, &gatherer->stage, err);
	TRY(unwind_stage_new(gatherer->capture, resolver_cache(gatherer->resolver), &unwinder,
			     err));
	unwinder->next = &gatherer->stage;
	gatherer->schema = unwind_stage_schema(unwinder);

	int rc = reader_run(reader, unwinder, err);

	advise_on_unwinding(gatherer->profile, gatherer->capture->name,
			    unwind_stage_stats(unwinder));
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
	task_table_init(&gatherer->tasks);
	gatherer->tasks.notes_size = sizeof(struct frame_notes);
	gatherer->tasks.keep_old_image = true;
	gatherer->stack = stack_new();
	gatherer->namer = frame_namer_new(resolver, &gatherer->tasks);
	if (!gatherer->stack || !gatherer->namer)
		return error_no_memory(err);
	resolver_begin(resolver, profile, &gatherer->capture->features, written_at(reader));
	TRY(add_events(gatherer, err));
	TRY(replay(gatherer, reader, err));
	for (size_t i = 0; i < gatherer->event_count; i++)
		if (skid_mend(gatherer->events[i].counted, &gatherer->events[i].skidded) < 0)
			return error_no_memory(err);
	/* The two kinds of record tell of the same loss. */
	profile->lost += MAX(gatherer->lost_records, gatherer->lost_samples);
	note_wall_clock(profile, &gatherer->capture->features);
	input_say_unread(gatherer->capture);
	return profile->warnings.failed ? error_no_memory(err) : 0;
}
