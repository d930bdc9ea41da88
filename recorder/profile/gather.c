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

/* What the captures of one profile share. */
struct gathering {
	struct profile *profile;
	const struct capture_set *set;
	const struct sample_choice *choice;
	struct resolver *resolver;
	struct hashmap matched; /* see struct owners */
};

struct gatherer {
	struct stage stage;
	const struct capture_set *set;
	struct time_span window;        /* on this capture's clock */
	uint64_t first_time, last_time; /* of the samples that count */
	bool needs_owners;
	struct profile *profile;
	const struct sample_choice *choice;
	struct resolver *resolver;
	const struct capture *capture;
	const struct schema *schema;   /* of the records that come in */
	struct gathered_event *events; /* by index */
	size_t event_count;

	struct timeline queue;
	struct task_table tasks;
	struct owners owners;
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

static bool filters_owners(const struct sample_choice *choice)
{
	return choice->owners[FILTER_CONTAINER].count || choice->owners[FILTER_POD].count ||
	       choice->owners[FILTER_CGROUP].count;
}

static bool asks_for_names(const struct sample_choice *choice)
{
	return choice->by == BY_CONTAINER || choice->by == BY_POD ||
	       choice->owners[FILTER_CONTAINER].count || choice->owners[FILTER_POD].count;
}

bool sample_choice_needs_names(const struct sample_choice *choice)
{
	return asks_for_names(choice) || choice->with_tags;
}

static bool needs_cgroups(const struct sample_choice *choice)
{
	return choice->by == BY_CGROUP || asks_for_names(choice) || filters_owners(choice);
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
		{ choice->by == BY_CPU, PERF_SAMPLE_CPU, "CPU",
		  "with --sample-cpu, and no --compact" },
		{ needs_cgroups(choice), PERF_SAMPLE_CGROUP, "cgroup", "with --all-cgroups" },
		{ gatherer->set->choice->time.from.kind || gatherer->set->choice->time.to.kind,
		  PERF_SAMPLE_TIME, "time", "with --timestamp" },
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
	} else {
		(void)snprintf(number, sizeof(number), "%" PRId32, (int32_t)id);
		label = (struct label){ name_task(task_table_task(&gatherer->tasks, id), id, name),
					number };
	}
	return labels_add(gatherer->profile->labels, label);
}

static bool is_listed(const struct id_list *ids, uint32_t id)
{
	for (size_t i = 0; i < ids->count; i++)
		if (ids->items[i] == id)
			return true;
	return !ids->count;
}

static bool passes(const struct gatherer *gatherer, const struct record_origin *origin,
		   const char *comm)
{
	const struct sample_choice *choice = gatherer->choice;
	const struct capture_set *set = gatherer->set;
	struct time_span window =
		set->window_floats
			? time_request_from(&set->choice->time, gatherer->profile->first_seen)
			: gatherer->window;

	/* The kernel cuts names short. */
	return origin->time >= window.from &&
	       (origin->time < window.to || window.to == UINT64_MAX) &&
	       is_listed(&choice->pids, origin->pid) && is_listed(&choice->tids, origin->tid) &&
	       (!choice->comm || !strncmp(comm, choice->comm, COMM_SIZE - 1));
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
		uint64_t *last = hashmap_get_or_add(&gatherer->readings, key, sizeof(*last));

		if (!last)
			return -ENOMEM;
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
	note_time(&gatherer->first_time, &gatherer->last_time, sample->origin.time);
	gatherer->skidded = facts.skidded;
	/* Samples come in runs of one task. */
	if (!gatherer->stack->comm ||
	    strcmp(comm, label_at(profile->labels, gatherer->stack->comm)->name) != 0)
		gatherer->stack->comm = labels_add(profile->labels, (struct label){ comm });
	if (gatherer->choice->by > BY_FILE && gatherer->choice->by < BY_CGROUP)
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

	if (wanted && gatherer->needs_owners) {
		const struct owner *owner = owners_get(&gatherer->owners, sample.cgroup);

		if (!owner)
			return -ENOMEM;
		wanted = owner->wanted;
		profile->unnamed_owners += owner->unnamed;
		gatherer->stack->group = owner->group;
		gatherer->stack->tags = owner->tags;
	}
	if (wanted)
		name_sample(gatherer, event, record, &sample, comm);
	if (reads)
		return count_readings(gatherer, attr, &sample, wanted);
	return wanted ? count(gatherer, event, sample.period) : 0;
}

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
	hashmap_done_with_values(&gatherer->readings);
	owners_done(&gatherer->owners);
	task_table_done(&gatherer->tasks);
	timeline_done(&gatherer->queue);
	for (size_t i = 0; i < gatherer->event_count; i++)
		profile_event_done(&gatherer->events[i].skidded);
	free(gatherer->events);
	free(gatherer->stack);
	free(gatherer->namer);
	free(gatherer);
}

/* What came before any damage is counted in full. */
static int feed(struct reader *reader, struct stage *first, struct error *err)
{
	int rc = reader_run(reader, first, err);

	if (rc == -EBADMSG)
		TRY(stage_flush(first, err));
	return rc;
}

static int replay(struct gatherer *gatherer, struct reader *reader, struct error *err)
{
	struct stage *unwinder = NULL;

	gatherer->schema = &gatherer->capture->schema;
	if (!schema_can_unwind(gatherer->schema))
		return feed(reader, &gatherer->stage, err);
	TRY(unwind_stage_new(gatherer->capture, resolver_cache(gatherer->resolver), &unwinder,
			     err));
	unwinder->next = &gatherer->stage;
	gatherer->schema = unwind_stage_schema(unwinder);

	int rc = feed(reader, unwinder, err);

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

static void note_times(const struct gatherer *gatherer, const struct capture_file *file)
{
	struct profile *profile = gatherer->profile;
	const uint64_t times[] = { gatherer->first_time, gatherer->last_time };

	for (size_t i = 0; gatherer->first_time && i < ARRAY_SIZE(times); i++) {
		note_time(&profile->first_time, &profile->last_time, times[i]);
		if (file->has_wall_clock)
			note_time(&profile->first_wall, &profile->last_wall,
				  times[i] + file->wall_offset);
	}
}

static void note_compact(const struct gatherer *gatherer)
{
	const struct time_request *time = &gatherer->set->choice->time;

	if (!features_version_has(&gatherer->capture->features, "compact"))
		return;
	gatherer->profile->compact = true;
	if (time->from.kind || time->to.kind)
		profile_warn(gatherer->profile,
			     "a compact capture has an interval's samples at its "
			     "start, so times choose whole intervals");
	if (gatherer->choice->pids.count || gatherer->choice->tids.count)
		profile_warn(gatherer->profile,
			     "in a compact capture, tasks that began and ended within an interval "
			     "share made-up ids, so their own find nothing; --comm does");
}

/* Where the first sample is known only as the files are read, a later file must not move it. */
static int refuse_earlier(const char *path, struct error *err)
{
	int rc = error_usage(err, "--time counts from the first sample, and %s has an earlier one",
			     path);

	error_hint(err, "name the earliest file first, or give timestamps");
	return rc;
}

static int gather_file(void *context, const struct capture_file *file, struct reader *reader,
		       struct error *err)
{
	static const struct stage_ops ops = { gatherer_records, gatherer_round, gatherer_flush };
	struct gathering *gathering = context;
	struct profile *profile = gathering->profile;
	const struct sample_choice *choice = gathering->choice;
	struct resolver *resolver = gathering->resolver;
	uint64_t origin = profile->first_seen;
	AUTO(gatherer_release) struct gatherer *gatherer = calloc(1, sizeof(*gatherer));

	if (!gatherer)
		return error_no_memory(err);
	gatherer->stage.ops = &ops;
	gatherer->profile = profile;
	gatherer->choice = choice;
	gatherer->resolver = resolver;
	gatherer->capture = reader_capture(reader);
	gatherer->set = gathering->set;
	gatherer->window = capture_set_window(gathering->set, file);
	gatherer->needs_owners =
		needs_cgroups(choice) || choice->by == BY_HOST || choice->with_tags;
	gatherer->owners = (struct owners){ .profile = profile,
					    .names = &gathering->set->names,
					    .filters = choice->owners,
					    .matched = &gathering->matched,
					    .features = &gatherer->capture->features,
					    .host = file->host,
					    .by = choice->by,
					    .by_name = asks_for_names(choice),
					    .with_tags = choice->with_tags };
	task_table_init(&gatherer->tasks);
	gatherer->tasks.notes_size = sizeof(struct frame_notes);
	gatherer->tasks.keep_old_image = true;
	gatherer->stack = stack_new();
	gatherer->namer = frame_namer_new(resolver, &gatherer->tasks);
	if (!gatherer->stack || !gatherer->namer)
		return error_no_memory(err);
	resolver_begin(resolver, profile, &gatherer->capture->features, written_at(reader));
	note_compact(gatherer);
	TRY(add_events(gatherer, err));

	int rc = replay(gatherer, reader, err);

	if (rc < 0 && rc != -EBADMSG)
		return rc;
	for (size_t i = 0; i < gatherer->event_count; i++)
		if (skid_mend(gatherer->events[i].counted, &gatherer->events[i].skidded) < 0)
			return error_no_memory(err);
	/* The two kinds of record tell of the same loss. */
	profile->lost += MAX(gatherer->lost_records, gatherer->lost_samples);
	note_times(gatherer, file);
	TRY(rc);
	if (gathering->set->window_floats && profile->first_seen < origin)
		return refuse_earlier(file->path, err);
	input_say_unread(gatherer->capture);
	return profile->warnings.failed ? error_no_memory(err) : 0;
}

static void warn_of_owners(const struct gathering *gathering)
{
	static const char *const kinds[FILTER_COUNT] = { "container", "pod", "cgroup" };
	const struct sample_choice *choice = gathering->choice;
	struct profile *profile = gathering->profile;

	for (enum owner_filter filter = 0; filter < FILTER_COUNT && profile->seen; filter++)
		for (size_t i = 0; i < choice->owners[filter].count; i++)
			if (!hashmap_get(&gathering->matched,
					 (uintptr_t)choice->owners[filter].items[i]))
				profile_warn(profile,
					     "no sample is of the %s '%s'; --by %s lists them",
					     kinds[filter], choice->owners[filter].items[i],
					     kinds[filter]);
	if (profile->unnamed_owners && (asks_for_names(choice) || filters_owners(choice)))
		profile_warn(profile,
			     "%s %ss are of %s that the recorder found no name for, so only "
			     "ids tell whose they are",
			     format_count(profile->unnamed_owners).text,
			     profile_sample_word(profile),
			     asks_for_names(choice) ? "pods or cgroups" : "cgroups");
}

static void warn_of_nothing(const struct gathering *gathering)
{
	const struct time_request *time = &gathering->set->choice->time;
	const struct sample_choice *choice = gathering->choice;
	struct profile *profile = gathering->profile;
	AUTO(buf_done) struct buf cover = { 0 };

	for (size_t i = 0; i < profile->event_count; i++)
		if (profile->events[i]->samples)
			return;
	if (time->text)
		capture_set_describe(gathering->set, &cover);
	if (time->text && !cover.size && profile->seen)
		buf_printf(&cover, "the timestamps run from %.6f to %.6f",
			   (double)profile->first_seen / 1e9, (double)profile->last_seen / 1e9);
	if (cover.size)
		profile_warn(profile, "no sample passed the filters; %s%s", buf_text(&cover),
			     time_request_is_wall(time) ? ""
			     : time->from.ns > 1000000000 * NS_PER_SEC
				     ? "; seconds since 1970 need an @"
				     : ", and +1s means a second after the first");
	else if (profile->seen && (choice->comm || choice->pids.count || choice->tids.count))
		profile_warn(profile, "no sample passed the filters; --by thread lists the tasks");
	profile->warnings.failed |= cover.failed;
}

/* So that a window that misses every file still has the events, and a misspelt one is noticed. */
static int list_events(struct gathering *gathering, struct error *err)
{
	const struct capture_set *set = gathering->set;

	for (const struct capture_file *file = set->files; file < set->files + set->count; file++) {
		AUTO(reader_release) struct reader *opened = NULL;

		if (file->trouble)
			continue;
		if (!file->stream)
			TRY(input_open(file->path, READER_HEADER_ONLY, &opened, err));

		struct gatherer gatherer = { .set = set,
					     .profile = gathering->profile,
					     .choice = &(struct sample_choice){ 0 },
					     .capture = reader_capture(file->stream ?: opened) };
		int rc = add_events(&gatherer, err);

		free(gatherer.events);
		return rc;
	}
	return 0;
}

int gather_set(struct profile *profile, struct capture_set *set, const struct sample_choice *choice,
	       struct resolver *resolver, struct error *err)
{
	struct gathering gathering = { profile, set, choice, resolver };
	int rc = capture_set_read(set, gather_file, &gathering, err);

	for (struct feature_cursor rest = { set->warnings.data, set->warnings.size };
	     rc == 0 && rest.left;)
		profile_warn(profile, "%s", appendix_take_text(&rest));
	if (rc == 0 && !profile->event_count)
		rc = list_events(&gathering, err);
	warn_of_owners(&gathering);
	warn_of_nothing(&gathering);
	hashmap_done(&gathering.matched);
	profile->files_read += set->read_count;
	profile->files_bad += set->bad_count;
	profile->files_skipped += set->count - set->read_count - set->bad_count;
	return rc == 0 && profile->warnings.failed ? error_no_memory(err) : rc;
}

int gather(struct profile *profile, const char *path, const struct sample_choice *choice,
	   struct resolver *resolver, struct error *err)
{
	struct file_choice all = { .with_names = sample_choice_needs_names(choice) };
	AUTO(capture_set_done) struct capture_set set = { &all };

	TRY(capture_set_add(&set, path, err));
	return gather_set(profile, &set, choice, resolver, err);
}
