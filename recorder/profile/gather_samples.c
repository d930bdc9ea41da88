/* One sample: whether it is chosen, its stack, and its weight. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recorder/profile/advice.h"
#include "recorder/profile/gatherer.h"

#define NAME_SIZE 32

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

int gatherer_take_sample(struct gatherer *gatherer, const struct schema_event *event,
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
