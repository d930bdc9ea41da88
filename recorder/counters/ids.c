#include "recorder/counters/ids.h"

#include "common/record.h"

#define SPARE_ID_BASE (UINT64_C(1) << 62) /* far beyond the kernel's */

/* What is known of one of the kernel's ids. */
struct id_origin {
	uint64_t id, declared_id;
	uint64_t count_before; /* what the declared id had counted when this one took over */
	uint32_t source;
	int cpu;
	bool late;
};

/* For one thread: which of its copies of each event on each CPU is the one that counts. */
struct thread_choice {
	uint64_t first_time;
	uint64_t exit_round;    /* or 0 */
	struct hashmap origins; /* by source and CPU */
};

struct ids {
	struct stage stage;
	const struct sites *sites;
	struct schema declared;
	bool has_stage;
	struct schema wire;     /* the sources as the kernel has them, with its ids */
	struct hashmap origins; /* by the kernel's id */
	struct hashmap choices; /* by tid */
	struct thread_list exited;
	uint64_t round;
	bool active;
	struct buf out;
};

static void forget_thread(struct ids *ids, uint32_t tid)
{
	struct thread_choice *choice = hashmap_remove(&ids->choices, tid);

	if (choice)
		hashmap_done(&choice->origins);
	free(choice);
}

static struct thread_choice *find_choice(struct ids *ids, const struct record_origin *writer)
{
	struct thread_choice *choice = hashmap_get(&ids->choices, writer->tid);

	if (choice)
		return choice;
	choice = hashmap_get_or_add(&ids->choices, writer->tid, sizeof(*choice));
	if (choice)
		choice->first_time = writer->time;
	return choice;
}

/* Keeps the table to live threads, and starts afresh for a tid that is used again. */
static int follow_life(struct ids *ids, const struct perf_event_header *record)
{
	const struct task_record *task = (const struct task_record *)record;

	if (record->type != PERF_RECORD_FORK && record->type != PERF_RECORD_EXIT)
		return 0;

	struct thread_choice *choice = hashmap_get(&ids->choices, task->tid);

	if (choice && record->type == PERF_RECORD_EXIT) {
		choice->exit_round = ids->round;
		return thread_list_add(&ids->exited, (pid_t)task->pid, (pid_t)task->tid);
	}
	if (choice && choice->first_time && choice->first_time < task->time)
		forget_thread(ids, task->tid);
	return 0;
}

/* Returns whether another copy of the event writes the same for this thread. The first one seen
 * wins, and since both write to one ring, that does not depend on the order of draining. */
static int is_repeat(struct ids *ids, const struct perf_event_header *record,
		     const struct record_origin *writer, struct id_origin *origin)
{
	/* A loss belongs to the ring, whoever reports it. */
	if (!ids->sites->any_late || record->type == PERF_RECORD_LOST)
		return 0;

	struct thread_choice *choice = find_choice(ids, writer);
	uint64_t key = (uint64_t)origin->source << 32 | (uint32_t)origin->cpu;

	if (!choice)
		return -ENOMEM;

	const struct id_origin *chosen = hashmap_get(&choice->origins, key);

	/* No thread has two early copies. Seeing that means that an exec has moved the tid. */
	if (chosen && chosen != origin && (chosen->late || origin->late))
		return 1;
	if (chosen != origin)
		TRY(hashmap_put(&choice->origins, key, origin));
	return follow_life(ids, record);
}

static const struct id_origin *rewrite_id(const struct ids *ids, uint64_t *id)
{
	const struct id_origin *origin = hashmap_get(&ids->origins, *id);

	if (origin)
		*id = origin->declared_id;
	return origin;
}

/* Readers subtract each value from the last one of its id, so a new event must go on from there. */
static void rewrite_values(const struct ids *ids, uint64_t format, uint64_t *words, size_t count)
{
	size_t times = !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
		       !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	size_t step = 2 + !!(format & PERF_FORMAT_LOST);
	bool group = format & PERF_FORMAT_GROUP;

	for (size_t at = 1 + times + group; (format & PERF_FORMAT_ID) && at < count; at += step) {
		const struct id_origin *origin = rewrite_id(ids, &words[at]);

		if (origin)
			words[group ? at - 1 : 0] += origin->count_before;
	}
}

static void rewrite_record(const struct ids *ids, const struct schema_event *event,
			   struct perf_event_header *record)
{
	uint64_t *words = (uint64_t *)record;
	struct sample sample;

	if (record->type == PERF_RECORD_SAMPLE) {
		if ((event->attr.perf.sample_type & PERF_SAMPLE_READ) &&
		    sample_parse(event, record, &sample) == 0)
			rewrite_values(ids, event->attr.perf.read_format,
				       words + (sample.read - words), sample.read_words);
		if (event->id_at)
			rewrite_id(ids, &words[event->id_at / 8]);
		return;
	}
	if (event->trailer_id_back)
		rewrite_id(ids, &words[(record->size - event->trailer_id_back) / 8]);
	if (record->type == PERF_RECORD_LOST)
		rewrite_id(ids, &((struct lost_record *)record)->id);
	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE)
		rewrite_id(ids, &((struct throttle_record *)record)->id);
}

static int take_record(struct ids *ids, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(&ids->wire, record);
	struct record_origin writer =
		event ? record_origin(event, record) : (struct record_origin){ 0 };
	struct id_origin *origin = hashmap_get(&ids->origins, writer.id);
	size_t at = ids->out.size;

	if (origin) {
		int repeat = is_repeat(ids, record, &writer, origin);
		bool from_fork_event = origin->source == ids->sites->sources->plan->count;

		if (repeat || (from_fork_event && record->type != PERF_RECORD_LOST))
			return MIN(repeat, 0);
	}
	buf_add(&ids->out, record, record->size);
	if (ids->out.failed)
		return -ENOMEM;
	if (event)
		rewrite_record(ids, event, (struct perf_event_header *)(ids->out.data + at));
	return 0;
}

static int on_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct ids *ids = CONTAINER_OF(stage, struct ids, stage);

	if (!ids->active)
		return stage_records(stage->next, data, size, err);
	buf_clear(&ids->out);
	record_for_each(record, data, size)
		if (take_record(ids, record) < 0)
			return error_no_memory(err);
	return stage_records(stage->next, ids->out.data, ids->out.size, err);
}

/* A whole round after a thread's EXIT, no ring holds anything of it. */
static int on_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct ids *ids = CONTAINER_OF(stage, struct ids, stage);
	size_t kept = 0;

	for (size_t i = 0; i < ids->exited.count; i++) {
		struct thread_id thread = ids->exited.items[i];
		const struct thread_choice *choice =
			hashmap_get(&ids->choices, (uint64_t)thread.tid);

		if (choice && choice->exit_round == ids->round)
			ids->exited.items[kept++] = thread;
		else if (choice && choice->exit_round)
			forget_thread(ids, (uint32_t)thread.tid);
	}
	ids->exited.count = kept;
	ids->round++;
	return stage_round(stage->next, horizon, err);
}

static const struct stage_ops id_stage_ops = { .records = on_records, .round = on_round };

/* The fork event and a folded tracking event appear as the file's first event. */
static struct schema_event *listed_as(const struct ids *ids, size_t index)
{
	return ids->declared.events[index < ids->declared.count ? index : 0];
}

static int add_origin(struct ids *ids, const struct site *site, size_t index,
		      struct counter *counter)
{
	if (counter->fd < 0)
		return 0;

	const struct schema_event *listed = listed_as(ids, index);
	struct id_origin *origin = hashmap_get_or_add(&ids->origins, counter->id, sizeof(*origin));

	if (!origin)
		return -ENOMEM;
	if (!counter->declared_id && listed->id_count)
		counter->declared_id = listed->ids[0];
	*origin = (struct id_origin){
		.id = counter->id,
		.declared_id = counter->declared_id,
		.count_before = counter->retired.count,
		.source = (uint32_t)index,
		.cpu = site->cpu,
		.late = site->late,
	};
	ids->active |= origin->declared_id != origin->id || site->late;
	return schema_add_id(&ids->wire, ids->wire.events[index], counter->id);
}

int ids_add_site(struct ids *ids, struct site *site, struct error *err)
{
	for (size_t i = 0; i < ids->sites->sources->count; i++)
		if (add_origin(ids, site, i, &site->counters[i]) < 0)
			return error_no_memory(err);
	return add_origin(ids, site, 0, &site->shallow) < 0 ? error_no_memory(err) : 0;
}

static int declare_event(struct ids *ids, size_t index)
{
	const struct sources *sources = ids->sites->sources;
	struct schema_event *listed = listed_as(ids, index);
	/* Values in samples are kept by id, so those of different threads cannot share one. */
	bool shares = !(listed->attr.perf.sample_type & PERF_SAMPLE_READ) ||
		      sources->plan->events[index].tracking;
	size_t declared = 0;

	for (size_t i = 0; i < ids->sites->count; i++) {
		struct site *site = ids->sites->items[i];
		struct counter *counter = &site->counters[index];
		bool awaited = site->tid < 0 && source_runs_on(sources, index, site->cpu);

		if (counter->fd < 0 && !awaited)
			continue;
		if (shares && declared++ >= DECLARED_MAX) {
			/* For the times of records that are still in the rings. */
			TRY(hashmap_put(&ids->declared.by_id, counter->id, listed));
			continue;
		}
		counter->declared_id =
			counter->fd >= 0 ? counter->id : SPARE_ID_BASE + i * sources->count + index;
		TRY(schema_add_id(&ids->declared, listed, counter->declared_id));
		if (!index && site->shallow.fd >= 0) {
			declared++;
			site->shallow.declared_id = site->shallow.id;
			TRY(schema_add_id(&ids->declared, listed, site->shallow.id));
		}
	}
	return 0;
}

static int declare(struct ids *ids)
{
	const struct sources *sources = ids->sites->sources;
	const struct plan *plan = sources->plan;

	for (size_t i = 0; i < plan->count; i++) {
		union attr attr = plan_file_attr(plan, i);
		bool folded = i && i >= plan_file_count(plan);

		if (!folded && !schema_add(&ids->declared, &attr, plan->events[i].name))
			return -ENOMEM;
		TRY(declare_event(ids, i));
	}
	for (size_t i = 0; ids->has_stage && i < sources->count; i++) {
		const struct event *event = sources->items[i].event;

		if (!schema_add(&ids->wire, &event->attr, event->name))
			return -ENOMEM;
	}
	return 0;
}

int ids_new(const struct sites *sites, struct ids **ret, struct error *err)
{
	struct ids *ids = *ret = calloc(1, sizeof(*ids));

	if (!ids)
		return error_no_memory(err);
	ids->stage.ops = &id_stage_ops;
	ids->sites = sites;
	ids->has_stage =
		sites->sources->target->kind != TARGET_COMMAND || sites->count > DECLARED_MAX;
	ids->round = 1;
	if (declare(ids) < 0)
		return error_no_memory(err);
	for (size_t i = 0; ids->has_stage && i < sites->count; i++)
		TRY(ids_add_site(ids, sites->items[i], err));
	return 0;
}

const struct schema *ids_schema(const struct ids *ids)
{
	return &ids->declared;
}

struct stage *ids_stage(struct ids *ids)
{
	return ids->has_stage ? &ids->stage : NULL;
}

uint64_t ids_record_time(const struct ids *ids, const struct perf_event_header *record)
{
	return record_time(record_event(ids->has_stage ? &ids->wire : &ids->declared, record),
			   record);
}

void ids_free(struct ids *ids)
{
	if (!ids)
		return;
	hashmap_for_each(slot, &ids->choices)
		hashmap_done(&((struct thread_choice *)slot->value)->origins);
	hashmap_done_with_values(&ids->choices);
	hashmap_done_with_values(&ids->origins);
	schema_done(&ids->declared);
	schema_done(&ids->wire);
	thread_list_done(&ids->exited);
	buf_done(&ids->out);
	free(ids);
}
