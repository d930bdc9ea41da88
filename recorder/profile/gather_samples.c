/* One sample: whether it is chosen, its stack, and its weight. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recorder/profile/advice.h"
#include "recorder/profile/gatherer.h"
#include "recorder/profile/slices.h"
#include "recorder/profile/waits.h"

#define NAME_SIZE 32
#define THIN_FROM 65536 /* samples in a history */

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

	if (by == BY_COMM)
		return gatherer->stack->comm;
	if (by == BY_CPU) {
		(void)snprintf(name, sizeof(name), "%" PRId32, (int32_t)sample->origin.cpu);
	} else {
		(void)snprintf(number, sizeof(number), "%" PRId32, (int32_t)id);
		label = (struct label){ name_task(task_table_task(&gatherer->tasks, id), id, name),
					number };
	}
	return labels_add(gatherer->profile->labels, label);
}

/* Two hosts may have one id. */
static int name_thread(struct gatherer *gatherer, uint32_t tid, const char *comm)
{
	uint64_t key = (uint64_t)tid << 32 | gatherer->stack->comm;
	struct labels *labels = gatherer->profile->labels;
	const struct label *known = hashmap_get(&gatherer->threads, key);
	bool several = gatherer->set->count > 1;
	char name[512];

	if (known) {
		gatherer->thread = known->id;
		return 0;
	}
	(void)snprintf(name, sizeof(name), "%s %" PRId32 "%s%s", comm, (int32_t)tid,
		       several ? " on " : "", several ? gatherer->file->host : "");
	gatherer->thread = labels_add(labels, (struct label){ name });
	return labels->failed
		       ? -ENOMEM
		       : hashmap_put(&gatherer->threads, key, labels->items[gatherer->thread]);
}

/* In the views of its lifetime, a thread is one under all its names. */
static int follow_thread(struct gatherer *gatherer, const struct task *task, uint32_t tid,
			 const char *comm)
{
	const struct sample_choice *choice = gatherer->choice;
	bool is_row = choice->wall && choice->by == BY_THREAD;

	if (!is_row && choice->history != HISTORY_THREADS)
		return 0;

	const char *host = gatherer->file->host;
	uint64_t key = hash_mix(hash_bytes(host, strlen(host)) + tid) + (task ? task->born_at : 0);

	if (is_row)
		TRY(renames_note(gatherer->renames, ~key, gatherer->stack->group));
	if (choice->history != HISTORY_THREADS)
		return 0;
	TRY(name_thread(gatherer, tid, comm));
	return renames_note(gatherer->renames, key, gatherer->thread);
}

static bool is_listed(const struct id_list *ids, uint32_t id)
{
	for (size_t i = 0; i < ids->count; i++)
		if (ids->items[i] == id)
			return true;
	return !ids->count;
}

/* A wait is cut to the part of it that is in the window. */
static bool is_in_window(struct gatherer *gatherer, struct sample *sample)
{
	const struct capture_set *set = gatherer->set;
	struct time_span window =
		set->window_floats
			? time_request_from(&set->choice->time, gatherer->profile->first_seen)
			: gatherer->window;
	uint64_t time = sample->origin.time;

	if (gatherer->stack->state == STATE_RUNNING || !gatherer->time || !set->choice->time.text)
		return time >= window.from && (time < window.to || window.to == UINT64_MAX);

	uint64_t from = MAX(time - MIN(sample->period, time), window.from);

	gatherer->time = MIN(time, window.to);
	sample->period = gatherer->time - from;
	return from < gatherer->time;
}

static bool passes(const struct sample_choice *choice, const struct record_origin *origin,
		   const char *comm)
{
	/* The kernel cuts names short. */
	return is_listed(&choice->pids, origin->pid) && is_listed(&choice->tids, origin->tid) &&
	       (!choice->comm || !strncmp(comm, choice->comm, COMM_SIZE - 1));
}

static int count_at(struct gatherer *gatherer, struct profile_event *event, uint64_t time,
		    uint64_t width)
{
	struct sample_history *history = &event->history;

	if (gatherer->choice->history == HISTORY_SLICES && history->count >= THIN_FROM &&
	    history->count == history->capacity) {
		history_thin(history, width);
		TRY(ARRAY_RESERVE(history->items, history->capacity, 2 * history->count));
	}
	return profile_count_at(event, gatherer->stack, time, gatherer->thread);
}

/* A wait is shared among the slices that it spans. */
static int count_with_time(struct gatherer *gatherer, struct profile_event *event)
{
	struct profile *profile = gatherer->profile;
	struct stack *stack = gatherer->stack;
	uint64_t end =
		gatherer->time + (profile->history_is_wall ? gatherer->file->wall_offset : 0);
	uint64_t left = stack->weight;
	bool spans = stack->state != STATE_RUNNING && left && left < end;
	uint64_t at = spans ? end - left : MAX(end, 1);

	note_time(&profile->history_from, &profile->history_to, at);
	note_time(&profile->history_from, &profile->history_to, spans ? end - 1 : at);

	uint64_t width = slice_width(profile, gatherer->choice->slice);

	spans &= slice_count(profile, width) <= SLICES_MAX;
	do {
		stack->weight = spans ? MIN(left, width - at % width) : left;
		TRY(count_at(gatherer, event, at, width));
		stack->samples = 0;
		at += stack->weight;
	} while (left -= stack->weight);
	return 0;
}

static int count(struct gatherer *gatherer, const struct schema_event *event, uint64_t weight)
{
	struct gathered_event *target = event && event->index < gatherer->event_count
						? &gatherer->events[event->index]
						: NULL;

	if (!target || !target->counted)
		return 0;

	struct profile_event *counted = gatherer->skidded ? &target->skidded : target->counted;

	gatherer->stack->weight = target->sample_ns ?: weight;
	gatherer->stack->samples = 1;
	if (gatherer->leaf)
		TRY(places_weigh(&gatherer->resolver->places, target->counted, gatherer->leaf,
				 gatherer->stack->weight));
	return gatherer->choice->history && gatherer->time
		       ? count_with_time(gatherer, counted)
		       : profile_count(counted, gatherer->stack);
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

static void name_sample(struct gatherer *gatherer, const struct schema_event *event,
			const struct perf_event_header *record, const struct sample *sample,
			const char *comm)
{
	struct profile *profile = gatherer->profile;
	struct frame_source source = { &event->attr.perf, record, sample,
				       task_table_process(&gatherer->tasks, sample->origin.pid),
				       gatherer->events[event->index].unwound };
	struct chain_facts facts = { 0 };

	if (gatherer->stack->state != STATE_RUNNING && !sample->ip) {
		gatherer->stack->frames[0] =
			labels_add(profile->labels, (struct label){ "[no stack]" });
		gatherer->stack->depth = 1;
	} else {
		facts = name_frames(gatherer->namer, &source, gatherer->stack);
		advice_judge(gatherer->resolver, &source, &facts);
	}
	if (gatherer->time)
		note_time(&gatherer->first_time, &gatherer->last_time, gatherer->time);
	gatherer->skidded = facts.skidded;
	gatherer->leaf = facts.leaf;
	/* Samples come in runs of one task. */
	if (!gatherer->stack->comm ||
	    strcmp(comm, label_at(profile->labels, gatherer->stack->comm)->name) != 0)
		gatherer->stack->comm = labels_add(profile->labels, (struct label){ comm });
	if (gatherer->choice->by > BY_FILE && gatherer->choice->by < BY_CGROUP)
		gatherer->stack->group = name_group(gatherer, sample);
}

/* Returns whether a sum of perf's counts. */
static bool takes_timeless(struct gatherer *gatherer, struct sample *sample)
{
	const struct time_request *time = &gatherer->set->choice->time;

	sample->origin.cpu = UINT32_MAX;
	if (time->from.kind || time->to.kind || gatherer->choice->history)
		profile_warn(gatherer->profile,
			     "perf sums short waits with no times, so --time, --timeline and "
			     "--speedscope leave them out; lrec record --off-cpu keeps times");
	return !time->from.kind && !time->to.kind;
}

int gatherer_take_sample(struct gatherer *gatherer, const struct schema_event *event,
			 const struct perf_event_header *record)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	struct profile *profile = gatherer->profile;
	struct sample sample;
	char spare[NAME_SIZE];
	static const struct perf_event_header in_user = { PERF_RECORD_SAMPLE,
							  PERF_RECORD_MISC_USER };
	const struct gathered_event *known =
		event->index < gatherer->event_count ? &gatherer->events[event->index] : NULL;
	bool waits = known && known->state != STATE_RUNNING;
	int rc = waits ? sample_parse_unpacked(event, record, &gatherer->tasks, &gatherer->chain,
					       &sample)
		       : sample_parse(event, record, &sample);

	if (waits && waits_are_packed(event))
		record = &in_user;
	if (rc < 0) {
		profile->malformed++;
		return rc == -ENOMEM ? rc : 0;
	}
	profile->seen++;
	gatherer->stack->state = waits ? known->state : STATE_RUNNING;
	gatherer->time = waits && time_is_made_up(sample.origin.time) ? 0 : sample.origin.time;
	if (gatherer->time == sample.origin.time)
		note_time(&profile->first_seen, &profile->last_seen, sample.origin.time);
	else if (known->counted && !takes_timeless(gatherer, &sample))
		return 0;

	const struct task *task = task_table_task(&gatherer->tasks, sample.origin.tid);
	const char *comm = name_task(task, sample.origin.tid, spare);
	bool reads = sample.read && (attr->read_format & PERF_FORMAT_ID);
	bool wanted = known && (reads || known->counted) && is_in_window(gatherer, &sample) &&
		      passes(gatherer->choice, &sample.origin, comm);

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
	if (wanted)
		TRY(follow_thread(gatherer, task, sample.origin.tid, comm));
	if (reads)
		return count_readings(gatherer, attr, &sample, wanted);
	return wanted ? count(gatherer, event, sample.period) : 0;
}
