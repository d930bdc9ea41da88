#include "recorder/derive/waits.h"

#include <string.h>

#include "recorder/derive/sleeper_sample.h"
#include "recorder/tasks/timeline.h"

#define SUM_INTERVAL NS_PER_SEC
#define PLACES_CAP (16 * MIB) /* at which the sums are written early */
#define QUEUE_CAP (128 * MIB) /* of records whose round does not come; they then count as lost */
#define OUT_BATCH (32 * KIB)

/* With -a, a thread goes on switching after its EXIT record, the last time never to come back. */
#define DEAD_KEPT_NS (10 * NS_PER_SEC)

#define RECORD_MARK (RECORD_TYPE_END + 1) /* it never leaves the stage */

struct mark_record {
	struct perf_event_header header;
	uint64_t mark;
	uint32_t pid, tid;
};

/* Where a thread waits, and how long it has since its sums were last written. */
struct wait_place {
	struct wait_place *next; /* of the thread's */
	uint64_t key;
	uint64_t ns[WAIT_KINDS];
	uint64_t sample[]; /* ready but for its id, time and period */
};

enum thread_state {
	THREAD_UNKNOWN,
	THREAD_RUNNING,
	THREAD_QUEUED,   /* it has been waiting for a CPU, if its next record is a switch in */
	THREAD_SLEEPING, /* by /proc, which cannot tell whether it has left its CPU yet */
	THREAD_WAITING,
	THREAD_DEAD,
};

struct waiter {
	uint32_t pid, tid;
	enum thread_state state;
	enum wait_kind kind;
	uint64_t since;
	uint64_t born;            /* 0 if that was not seen */
	uint64_t cgroup;          /* of its latest sample */
	struct wait_place *place; /* of the wait that is open or about to be; NULL for no stack */
	struct wait_place *places;
	bool listed;                /* among the threads of its process that have sums */
	struct waiter *next_of_pid; /* in that list */
};

struct waits {
	struct stage stage;
	struct waits_setup setup;
	const struct schema_event *events[WAIT_KINDS];
	struct waits_stats stats;
	struct timeline queue;
	uint64_t now;

	struct hashmap threads; /* by tid */
	struct hashmap places;  /* by a hash of the tid and the stack */
	struct hashmap summing; /* by pid: the first of its threads that have sums */
	size_t place_bytes, place_bytes_kept;

	bool paused;
	bool searching; /* for the threads that were asleep when the events were enabled */
	unsigned gaps;
	uint64_t gap_since;
	uint64_t sure_since; /* no switch has been missed from then on */
	bool failed;         /* for want of memory */
	struct buf out, scratch;
};

static struct waits *waits_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct waits, stage);
}

static void set_word(void *record, size_t offset, uint64_t value)
{
	((uint64_t *)record)[offset / 8] = value;
}

static const struct perf_event_header *sample_of(const struct wait_place *place)
{
	return record_at(place->sample, 0);
}

/* The chain's length, and then the chain. */
static const uint64_t *chain_of(const struct waits *waits, const struct wait_place *place)
{
	return place->sample + waits->events[WAIT_BLOCKED]->fixed_size / 8;
}

/* The kernel's IP is always in the scheduler, so it stays only above kernel frames. */
static void set_ip(const struct waits *waits, struct wait_place *place)
{
	const uint64_t *chain = chain_of(waits, place);
	bool in_kernel = chain[0] > 1 && chain[1] == PERF_CONTEXT_KERNEL;

	set_word(place->sample, waits->events[WAIT_BLOCKED]->ip_at, chain[0] > 1 ? chain[2] : 0);
	((struct perf_event_header *)place->sample)->misc =
		in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
}

static struct wait_place *find_place(struct waits *waits, struct waiter *thread,
				     const struct perf_event_header *record)
{
	const struct schema_event *event = waits->events[WAIT_BLOCKED];
	const void *body = record_at(record, event->fixed_size);
	size_t size = record->size - event->fixed_size;
	uint64_t ids = record_u64(record, event->tid_at), key = hash_bytes(body, size) ^ ids;
	struct wait_place *place;

	/* Removing a key may hide the next, which only costs a second place for one stack. */
	for (; (place = hashmap_get(&waits->places, key)); key++)
		if (sample_of(place)->size == record->size &&
		    place->sample[event->tid_at / 8] == ids &&
		    !memcmp(chain_of(waits, place), body, size))
			break;
	if (!place) {
		place = hashmap_get_or_add(&waits->places, key, sizeof(*place) + record->size);
		waits->failed |= !place;
		if (!place)
			return NULL;
		place->key = key;
		place->next = thread->places;
		thread->places = place;
		memcpy(place->sample, record, record->size);
		set_ip(waits, place);
		waits->place_bytes += sizeof(*place) + record->size;
	}
	if (event->cpu_at)
		set_word(place->sample, event->cpu_at, record_u64(record, event->cpu_at));
	return place;
}

static struct wait_place *stackless_place(struct waits *waits, struct waiter *thread)
{
	buf_clear(&waits->scratch);
	sleeper_add_sample(&waits->scratch, waits->events[WAIT_BLOCKED],
			   &(struct sleeper){ thread->pid, thread->tid, .cgroup = thread->cgroup });
	waits->failed |= waits->scratch.failed;
	return waits->failed ? NULL : find_place(waits, thread, record_at(waits->scratch.data, 0));
}

static void write_sample(struct waits *waits, const struct wait_place *place, enum wait_kind kind,
			 uint64_t ns)
{
	const struct schema_event *event = waits->events[kind];
	void *sample = ns ? buf_extend(&waits->out, sample_of(place)->size) : NULL;

	if (!sample)
		return;
	memcpy(sample, place->sample, sample_of(place)->size);
	set_word(sample, event->id_at, event->ids[0]);
	set_word(sample, event->time_at, waits->now);
	set_word(sample, event->period_at, ns);
	waits->stats.ns[kind] += ns;
	waits->stats.stackless_ns += place->sample[event->ip_at / 8] ? 0 : ns;
}

static void write_sums_of(struct waits *waits, struct wait_place *place)
{
	write_sample(waits, place, WAIT_BLOCKED, place->ns[WAIT_BLOCKED]);
	write_sample(waits, place, WAIT_RUNNABLE, place->ns[WAIT_RUNNABLE]);
	memset(place->ns, 0, sizeof(place->ns));
}

/* Keeps only the place that the thread is in. */
static void write_sums(struct waits *waits, struct waiter *thread)
{
	for (struct wait_place *place = thread->places, *next; place; place = next) {
		next = TAKE(place->next);
		write_sums_of(waits, place);
		if (place == thread->place)
			continue;
		waits->place_bytes -= sizeof(*place) + sample_of(place)->size;
		free(hashmap_remove(&waits->places, place->key));
	}
	thread->places = thread->place;
}

static bool is_waiting(const struct waiter *thread)
{
	return thread->state == THREAD_WAITING || thread->state == THREAD_SLEEPING;
}

/* Accounts for the thread's wait up to `time`. */
static void charge(struct waits *waits, struct waiter *thread, uint64_t time)
{
	uint64_t ns = time - MIN(time, thread->since);
	struct wait_place *place = thread->place ?: stackless_place(waits, thread);

	thread->since += ns;
	if (!place)
		return;
	if (ns >= waits->setup.thresh_ns) {
		write_sample(waits, place, thread->kind, ns);
		return;
	}
	place->ns[thread->kind] += ns;
	if (thread->listed)
		return;
	thread->listed = true;
	thread->next_of_pid = hashmap_get(&waits->summing, thread->pid);
	waits->failed |= hashmap_put(&waits->summing, thread->pid, thread) < 0;
}

static void set_state(struct waiter *thread, enum thread_state state, uint64_t time)
{
	thread->state = state;
	thread->since = time;
	thread->place = NULL;
}

static bool keep_thread(void *context, void *value)
{
	struct waits *waits = context;
	struct waiter *thread = value;

	write_sums(waits, thread);
	thread->listed = false;
	if (thread->state != THREAD_DEAD || thread->since + DEAD_KEPT_NS > waits->now)
		return true;
	free(thread);
	return false;
}

/* Writes every sum, and the waits that have been open for `open_ns`. */
static void write_all(struct waits *waits, uint64_t open_ns)
{
	hashmap_for_each(slot, &waits->threads) {
		struct waiter *thread = slot->value;

		if (is_waiting(thread) && thread->since + open_ns <= waits->now)
			charge(waits, thread, waits->now);
	}
	hashmap_filter(&waits->threads, keep_thread, waits);
	hashmap_clear(&waits->summing);
	waits->place_bytes_kept = waits->place_bytes;
}

/* What has been waited so far is certain, and what follows is not. Returns how many waits end. */
static uint64_t lose_sight(struct waits *waits)
{
	uint64_t count = 0;

	if (waits->paused || waits->gaps)
		return 0;
	hashmap_for_each(slot, &waits->threads) {
		struct waiter *thread = slot->value;

		if (is_waiting(thread)) {
			charge(waits, thread, waits->now);
			count++;
		}
		if (thread->state != THREAD_DEAD)
			set_state(thread, THREAD_UNKNOWN, 0);
	}
	return count;
}

static void end_thread(struct waits *waits, struct waiter *thread)
{
	waits->stats.dropped += thread->state == THREAD_WAITING;
	set_state(thread, THREAD_DEAD, waits->now);
	write_sums(waits, thread);
}

/* NULL for the idle task, which stands for those of other pid namespaces too, for a task that has
 * been reaped, and for lrec. */
static struct waiter *find_thread(struct waits *waits, uint32_t pid, uint32_t tid)
{
	if (!tid || tid == UINT32_MAX || pid == UINT32_MAX || pid == waits->setup.own_pid)
		return NULL;

	struct waiter *thread =
		hashmap_get(&waits->threads, tid)
			?: hashmap_get_or_add(&waits->threads, tid, sizeof(*thread));

	waits->failed |= !thread;
	if (!thread || (thread->pid == pid && thread->tid))
		return thread;
	/* The id has gone to another process, and the lists of sums are by process. */
	if (thread->tid) {
		set_state(thread, THREAD_UNKNOWN, 0);
		write_all(waits, UINT64_MAX - waits->now);
	}
	*thread = (struct waiter){ pid, tid };
	return thread;
}

/* For a thread that has not been seen to switch since it was born, or since all switches show. */
static void assume_wait(const struct waits *waits, struct waiter *thread, enum thread_state state,
			enum wait_kind kind)
{
	set_state(thread, state, MAX(thread->since, waits->sure_since));
	thread->kind = kind;
}

static void apply_mark(struct waits *waits, const struct mark_record *record)
{
	struct waiter *thread = hashmap_get(&waits->threads, record->tid);

	switch ((enum waits_mark)record->mark) {
	case WAITS_PAUSE:
		lose_sight(waits);
		waits->paused = true;
		break;
	case WAITS_RESUME:
		waits->sure_since = waits->paused ? waits->now : waits->sure_since;
		waits->searching |= waits->paused;
		waits->paused = false;
		break;
	case WAITS_SEARCH_ENDS:
		waits->searching = false;
		break;
	case WAITS_GAP_BEGINS:
		waits->stats.dropped += lose_sight(waits);
		waits->searching = false;
		waits->gap_since = waits->gaps++ ? waits->gap_since : waits->now;
		break;
	case WAITS_GAP_ENDS:
		waits->stats.gap_ns += waits->now - waits->gap_since;
		waits->gap_since = waits->sure_since = waits->now;
		waits->gaps--;
		break;
	case WAITS_THREAD_RUNNABLE:
		thread = find_thread(waits, record->pid, record->tid);
		if (thread && thread->state == THREAD_UNKNOWN && !waits->paused && !waits->gaps)
			assume_wait(waits, thread, THREAD_QUEUED, WAIT_RUNNABLE);
		break;
	case WAITS_THREAD_GONE:
		/* If its EXIT was missed, its last switch looks like the start of a wait. */
		if (thread && (thread->state == THREAD_UNKNOWN ||
			       (thread->state == THREAD_WAITING && thread->pid == record->pid)))
			end_thread(waits, thread);
		break;
	case WAITS_THREAD_LEFT:
		if (!thread || !is_waiting(thread))
			break;
		waits->stats.dropped++;
		set_state(thread, THREAD_UNKNOWN, waits->now);
		break;
	}
}

static void apply_sample(struct waits *waits, struct waiter *thread,
			 const struct perf_event_header *record)
{
	const struct schema_event *event = waits->events[WAIT_BLOCKED];
	bool asleep = !record_u64(record, event->period_at);

	if (asleep && thread->state != THREAD_UNKNOWN)
		return;
	waits->stats.dropped += thread->state == THREAD_WAITING;
	waits->stats.sleepers += asleep;
	if (asleep)
		assume_wait(waits, thread, THREAD_SLEEPING, WAIT_BLOCKED);
	else
		set_state(thread, THREAD_RUNNING, waits->now);
	thread->place = find_place(waits, thread, record);
	if (event->attr.perf.sample_type & PERF_SAMPLE_CGROUP)
		thread->cgroup = record_u64(record, record->size - 8U);
}

static void apply_switch(struct waits *waits, struct waiter *thread, uint16_t misc, uint64_t time)
{
	if (misc & PERF_RECORD_MISC_SWITCH_OUT) {
		/* Its sample came just before, unless that was lost. */
		struct wait_place *place = thread->state == THREAD_RUNNING ? thread->place : NULL;

		waits->stats.dropped += thread->state == THREAD_WAITING;
		set_state(thread, THREAD_WAITING, time);
		thread->place = place;
		thread->kind =
			misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? WAIT_RUNNABLE : WAIT_BLOCKED;
		return;
	}
	/* It has woken before its turn to be looked at. */
	if (thread->state == THREAD_UNKNOWN && waits->searching)
		assume_wait(waits, thread, THREAD_SLEEPING, WAIT_BLOCKED);
	if (is_waiting(thread) || thread->state == THREAD_QUEUED) {
		charge(waits, thread, time);
		waits->stats.waits++;
	}
	set_state(thread, THREAD_RUNNING, time);
}

static bool place_lies_in(const struct waits *waits, const struct wait_place *place,
			  const struct mmap_record *mapping)
{
	const uint64_t *chain = chain_of(waits, place);

	for (size_t i = 1; i <= chain[0]; i++)
		if (chain[i] - mapping->start < mapping->length)
			return true;
	return false;
}

/* A sum must be written while its addresses still mean what they did. */
static void apply_mapping(struct waits *waits, const struct mmap_record *mapping)
{
	for (const struct waiter *thread = hashmap_get(&waits->summing, mapping->pid); thread;
	     thread = thread->next_of_pid)
		for (struct wait_place *place = thread->places; place; place = place->next)
			if (place_lies_in(waits, place, mapping))
				write_sums_of(waits, place);
}

static void apply_sideband(struct waits *waits, const struct perf_event_header *record,
			   uint64_t time)
{
	const struct task_record *task = (const void *)record;
	const struct comm_record *comm = (const void *)record;

	if (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2) {
		apply_mapping(waits, (const void *)record);
		return;
	}

	uint32_t tid = record->type == PERF_RECORD_COMM ? comm->tid : task->tid;

	if (!waits->setup.follows_forks && !hashmap_get(&waits->threads, tid))
		return;

	struct waiter *thread = find_thread(waits, task->pid, tid);

	if (!thread)
		return;
	write_sums(waits, thread);
	if (record->type == PERF_RECORD_EXIT) {
		end_thread(waits, thread);
	} else if (record->type == PERF_RECORD_FORK) {
		const struct waiter *parent = hashmap_get(&waits->threads, task->ptid);
		/* Forks outside a cgroup are seen too, and the child may be moved in much later. */
		bool watched =
			!waits->paused && !waits->gaps &&
			(!waits->setup.in_cgroup || (parent && parent->state == THREAD_RUNNING));

		set_state(thread, watched ? THREAD_QUEUED : THREAD_UNKNOWN, time);
		thread->born = time;
		thread->kind = WAIT_RUNNABLE;
		thread->cgroup = parent ? parent->cgroup : 0;
	} else if (thread->state == THREAD_DEAD && (record->misc & PERF_RECORD_MISC_COMM_EXEC)) {
		/* Another thread has taken the leader's id. */
		set_state(thread, THREAD_UNKNOWN, time);
		thread->born = time;
	}
}

static bool is_switch(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE;
}

static void apply(struct waits *waits, const struct perf_event_header *record, uint64_t time)
{
	bool sample = record->type == PERF_RECORD_SAMPLE;
	bool sideband = !sample && !is_switch(record) && record->type != RECORD_MARK;

	/* What is written for sideband must come before it. */
	waits->now = MAX(waits->now, time - sideband);
	if (sideband) {
		apply_sideband(waits, record, time);
		return;
	}
	if (record->type == RECORD_MARK) {
		apply_mark(waits, (const void *)record);
		return;
	}
	if (waits->paused || waits->gaps) {
		waits->stats.dropped +=
			!waits->paused && !sample && (record->misc & PERF_RECORD_MISC_SWITCH_OUT);
		return;
	}

	const struct schema_event *event = waits->events[WAIT_BLOCKED];
	const uint32_t *ids = (const void *)record_at(
		record, sample ? event->tid_at : record->size - event->trailer_tid_back);
	struct waiter *thread = find_thread(waits, ids[0], ids[1]);

	if (!thread)
		return;
	/* A gap may hide the FORK of its id's next owner, which must not keep it from being freed.
	 */
	if (thread->state == THREAD_DEAD)
		thread->since = thread->since < waits->sure_since ? thread->since : time;
	else if (sample)
		apply_sample(waits, thread, record);
	else
		apply_switch(waits, thread, record->misc, time);
	if (waits->place_bytes > waits->place_bytes_kept + PLACES_CAP)
		write_all(waits, waits->setup.piece_ns);
}

static int pass_on(struct waits *waits, struct error *err)
{
	return waits->failed ? error_no_memory(err)
			     : stage_pass(waits->stage.next, &waits->out, err);
}

static int replay(struct waits *waits, uint64_t horizon, struct error *err)
{
	struct timeline *queue = &waits->queue;
	size_t count = timeline_sort(queue, horizon), done = 0;
	int rc = 0;

	for (; done < count && rc == 0 && !waits->failed; done++) {
		apply(waits, timeline_record(queue, done), queue->entries[done].time);
		if (waits->out.size >= OUT_BATCH)
			rc = pass_on(waits, err);
	}
	waits->failed |= timeline_drop(queue, done) < 0;
	return rc;
}

int waits_stage_mark(struct stage *stage, enum waits_mark mark, uint64_t time,
		     const struct thread_id *thread, struct error *err)
{
	struct mark_record record = { { RECORD_MARK, 0, sizeof(record) },
				      mark,
				      thread ? (uint32_t)thread->pid : 0,
				      thread ? (uint32_t)thread->tid : 0 };

	return timeline_add(&waits_of(stage)->queue, &record.header, time) < 0
		       ? error_no_memory(err)
		       : 0;
}

int waits_stage_add_thread(struct stage *stage, struct thread_id thread)
{
	find_thread(waits_of(stage), (uint32_t)thread.pid, (uint32_t)thread.tid);
	return waits_of(stage)->failed ? -ENOMEM : 0;
}

/* Rounds have been cut short for so long that the rings must have overflowed too. */
static int shed_queue(struct waits *waits, struct error *err)
{
	const struct timeline *queue = &waits->queue;
	uint64_t newest = queue->entries[timeline_sort(&waits->queue, UINT64_MAX) - 1].time;

	TRY(waits_stage_mark(&waits->stage, WAITS_GAP_BEGINS, 0, NULL, err));
	TRY(waits_stage_mark(&waits->stage, WAITS_GAP_ENDS, newest + 1, NULL, err));
	return replay(waits, newest + 1, err);
}

static bool is_sideband_of_tasks(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT ||
	       record->type == PERF_RECORD_COMM || record->type == PERF_RECORD_MMAP ||
	       record->type == PERF_RECORD_MMAP2;
}

static int waits_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct waits *waits = waits_of(stage);
	const char *unsent = data;

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(waits->setup.schema, record);
		bool sample = record->type == PERF_RECORD_SAMPLE;
		bool taken = event == waits->events[WAIT_RUNNABLE]
				     ? sample || is_switch(record)
				     : sample && event == waits->events[WAIT_BLOCKED];

		if (!taken && !(is_sideband_of_tasks(record) && record_is_whole(event, record)))
			continue;

		uint64_t time = record_time(event, record);

		if (time && timeline_add(&waits->queue, record, time) < 0)
			return error_no_memory(err);
		if (!taken)
			continue;
		if (unsent != (const char *)record)
			TRY(stage_records(stage->next, unsent,
					  (size_t)((const char *)record - unsent), err));
		unsent = (const char *)record + record->size;
	}
	TRY(stage_records(stage->next, unsent, size - (size_t)(unsent - (const char *)data), err));
	return timeline_bytes(&waits->queue) > QUEUE_CAP ? shed_queue(waits, err) : 0;
}

static int waits_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct waits *waits = waits_of(stage);
	uint64_t interval = waits->now / SUM_INTERVAL;

	TRY(replay(waits, horizon, err));
	waits->now = MAX(waits->now, MAX(horizon, 1) - 1);
	if (waits->now / SUM_INTERVAL != interval)
		write_all(waits, waits->setup.piece_ns);
	TRY(pass_on(waits, err));
	return stage_round(stage->next, MIN(horizon, waits->now), err);
}

/* Later stages give a file only what a horizon has passed. */
int waits_stage_cut(struct stage *stage, struct error *err)
{
	struct waits *waits = waits_of(stage);

	write_all(waits, 0);
	TRY(pass_on(waits, err));
	return stage_round(stage->next, ++waits->now, err);
}

static int waits_flush(struct stage *stage, struct error *err)
{
	TRY(replay(waits_of(stage), UINT64_MAX, err));
	write_all(waits_of(stage), 0);
	TRY(pass_on(waits_of(stage), err));
	return stage_flush(stage->next, err);
}

static void waits_free(struct stage *stage)
{
	struct waits *waits = waits_of(stage);

	timeline_done(&waits->queue);
	hashmap_done_with_values(&waits->threads);
	hashmap_done_with_values(&waits->places);
	hashmap_done(&waits->summing);
	buf_done(&waits->out);
	buf_done(&waits->scratch);
	free(waits);
}

int waits_stage_new(const struct waits_setup *setup, struct stage **ret, struct error *err)
{
	static const struct stage_ops ops = { waits_records, waits_round, waits_flush, NULL,
					      waits_free };
	struct waits *waits = calloc(1, sizeof(*waits));

	if (!waits)
		return error_no_memory(err);
	waits->stage.ops = &ops;
	waits->setup = *setup;
	waits->paused = setup->paused;
	waits->events[WAIT_BLOCKED] = setup->schema->events[setup->first];
	waits->events[WAIT_RUNNABLE] = setup->schema->events[setup->first + 1];
	*ret = &waits->stage;
	return 0;
}

const struct waits_stats *waits_stage_stats(const struct stage *stage)
{
	return &waits_of(stage)->stats;
}

int waits_stage_list_waiting(const struct stage *stage, struct thread_list *out)
{
	hashmap_for_each(slot, &waits_of(stage)->threads) {
		const struct waiter *thread = slot->value;

		if (is_waiting(thread))
			TRY(thread_list_add(out, (pid_t)thread->pid, (pid_t)thread->tid));
	}
	return 0;
}

int waits_stage_list_born(const struct stage *stage, uint64_t *from, struct thread_list *out)
{
	hashmap_for_each(slot, &waits_of(stage)->threads) {
		const struct waiter *thread = slot->value;

		if (thread->state != THREAD_DEAD && thread->born >= *from)
			TRY(thread_list_add(out, (pid_t)thread->pid, (pid_t)thread->tid));
	}
	*from = waits_of(stage)->now + 1;
	return 0;
}
