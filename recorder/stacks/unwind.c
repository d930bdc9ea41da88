/* The stage is one thing: a queue that decides when each sample's turn has come. It is replayed in
 * time order, so the task table is always as it was when the sample was taken. A walk takes
 * microseconds and makes no system call, so it runs on the caller's thread, and gives way to
 * draining. Workers join in only when that is not enough. */
#include "recorder/stacks/unwind.h"

#include <string.h>

#include "recorder/images/id_cache.h"
#include "recorder/images/libdw.h"
#include "recorder/stacks/trim.h"
#include "recorder/stacks/unwind_ahead.h"

#define STACK_FIELDS ((uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER))

/* A round of perf's holds up to two loads of every ring. */
#define OFFLINE_QUEUE_CAP (256 * MIB)
#define OFFLINE_ALONE 1000 /* stacks, before a file is worth workers */
#define ABANDON_AFTER_MS 200

#define OUT_BATCH (32 * KIB)
#define CHECK_RINGS_EVERY 1024 /* frames, to see whether the rings are filling */
#define CHECK_PER_RING 32      /* and at least this many for each ring that has to be looked at */
#define SAMPLE_WEIGHT 16       /* what a sample costs besides, in frames */
#define STACK_TOP_SIZE 512     /* what is kept of a stack while unwinding falls behind */
#define SHRINK_EVERY 16384     /* frames, each of which may have added a rule */
#define CATCH_UP_MS 20         /* the longest that the end of a file waits for the worker */
#define STUCK_AFTER_MS 2000    /* with no job done; then nothing waits for the worker any more */

struct unwinder {
	struct stage stage;
	struct unwind_setup setup;
	struct schema schema; /* of what comes out */
	struct buf cache_folder;
	struct unwind_tasks tasks; /* at the time of the queue's first record */
	struct cfi_store store;
	struct sample_unwinder samples;

	struct unwind_queue queue; /* samples, and the records for the table */
	struct unwind_queue spare; /* empty, and kept for its memory */
	struct unwind_ahead ahead;
	uint64_t horizon;
	bool behind;            /* the last round gave way to draining */
	uint64_t waiting_since; /* for the worker, or 0 */
	struct buf out;

	/* The end of a round that workers shared, and its last samples, wait for the next round. So
	 * the later stages have work whenever the workers have. */
	bool shared, owes_round;
	uint64_t owed_horizon;

	_Alignas(8) uint8_t trimmed[RECORD_SIZE_MAX];
};

static struct unwinder *unwinder_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct unwinder, stage);
}

static bool unwinder_takes(const struct unwinder *unwinder, const struct schema_event *event)
{
	return event && event->attr.perf.sample_type !=
				unwinder->schema.events[event->index]->attr.perf.sample_type;
}

/* How one pass over the queue treats a sample that has to wait, and rings that are filling. */
enum replay_mode {
	REPLAY_ROUND,    /* stops for either */
	REPLAY_CATCH_UP, /* waits a little */
	REPLAY_TO_END,   /* waits as long as the worker gets on */
	REPLAY_OVERFLOW, /* cuts the sample short for either */
};

struct replay_pass {
	enum replay_mode mode;
	uint64_t horizon;  /* the newest time to replay */
	size_t bytes_left; /* stops once the queue is down to this */
	uint64_t deadline; /* of the waiting when catching up */
	bool filling;
	uint64_t work; /* since the last look */
};

static uint64_t now_ms(void)
{
	return clock_ns(CLOCK_MONOTONIC) / NS_PER_MS;
}

static void collect(struct unwinder *unwinder, int wait_ms)
{
	struct worker *worker = unwinder->store.worker;
	size_t pending = worker_pending(worker);

	if (pending)
		worker_wait(worker, wait_ms);
	if (worker_pending(worker) == pending)
		return;
	unwinder->waiting_since = 0;
	cfi_store_shrink(&unwinder->store);
}

/* Until the worker counts as stuck. A stage that is not live waits for ever. */
static int ms_until_stuck(struct unwinder *unwinder)
{
	if (!unwinder->setup.live)
		return -1;

	uint64_t now = now_ms();

	unwinder->waiting_since = unwinder->waiting_since ?: now;
	return STUCK_AFTER_MS - (int)MIN(now - unwinder->waiting_since, STUCK_AFTER_MS);
}

/* Returns as unwind_sample() does. */
static int take_sample(struct unwinder *unwinder, const struct replay_pass *pass,
		       const struct perf_event_header *record)
{
	enum unwind_effort effort = EFFORT_FULL;

	if (pass->mode == REPLAY_OVERFLOW)
		effort = pass->filling ? EFFORT_LEAST : EFFORT_NO_WAITING;
	for (;;) {
		int rc = unwind_sample(&unwinder->samples, record, effort, &unwinder->out);

		if (rc)
			return rc;

		int wait_ms = ms_until_stuck(unwinder);

		if (!wait_ms) {
			effort = EFFORT_NO_WAITING;
			continue;
		}
		if (pass->mode != REPLAY_TO_END) {
			wait_ms = (int)(pass->deadline - MIN(pass->deadline, now_ms()));
			if (!wait_ms)
				return 0;
		}
		collect(unwinder, wait_ms);
	}
}

static int refuse_sample(const struct unwinder *unwinder, const struct perf_event_header *record,
			 struct error *err)
{
	return error_plain(err, EBADMSG,
			   "cannot unwind a sample of %s: its fields run past its end",
			   record_event(unwinder->setup.schema, record)->name);
}

static bool rings_are_filling(const struct unwinder *unwinder)
{
	return unwinder->setup.rings_are_filling &&
	       unwinder->setup.rings_are_filling(unwinder->setup.context);
}

/* Returns 1, or 0 if the pass ends before this record. */
static int take_record(struct unwinder *unwinder, const struct replay_pass *pass,
		       const struct perf_event_header *record, struct error *err)
{
	if (record->type != PERF_RECORD_SAMPLE) {
		TRY(unwind_tasks_apply(&unwinder->tasks, record, err));
		return 1;
	}
	if (pass->filling && pass->mode == REPLAY_ROUND)
		return 0;

	int rc = take_sample(unwinder, pass, record);

	return rc < 0 ? refuse_sample(unwinder, record, err) : rc;
}

/* Returns as take_record() does. */
static int replay_one(struct unwinder *unwinder, struct replay_pass *pass, size_t index,
		      struct error *err)
{
	const struct early_walk *early = unwind_ahead_walk(&unwinder->ahead, index);
	uint64_t frames = unwinder->samples.stats.frames;

	if (!early || !unwind_sample_finish(&unwinder->samples, early, &unwinder->out)) {
		int rc = take_record(unwinder, pass, unwind_queue_record(&unwinder->queue, index),
				     err);

		if (rc <= 0)
			return rc;
	}
	pass->work += early ? 0 : unwinder->samples.stats.frames - frames + SAMPLE_WEIGHT;
	if (pass->work >= MAX(CHECK_RINGS_EVERY, CHECK_PER_RING * unwinder->setup.ring_count) ||
	    index + 1 == unwinder->ahead.end) {
		pass->work = 0;
		pass->filling = rings_are_filling(unwinder);
	}
	unwinder->store.walk_number++;
	if (frames / SHRINK_EVERY != unwinder->samples.stats.frames / SHRINK_EVERY)
		cfi_store_shrink(&unwinder->store);
	return 1;
}

static int pass_on(struct unwinder *unwinder, struct error *err)
{
	TRY(stage_pass(unwinder->stage.next, &unwinder->out, err));
	if (!unwinder->owes_round)
		return 0;
	unwinder->owes_round = false;
	return stage_round(unwinder->stage.next, unwinder->owed_horizon, err);
}

/* Before each entry that has not been walked ahead. The later stages get the last batch while the
 * workers are at the next. */
static int look_ahead(struct unwinder *unwinder, const struct replay_pass *pass, size_t index,
		      size_t end, struct error *err)
{
	struct unwind_ahead *ahead = &unwinder->ahead;
	struct unwind_stats *stats = &unwinder->samples.stats;

	/* A file always has more to give. */
	if (!unwinder->setup.live && !unwinder->setup.workers && stats->stacks == OFFLINE_ALONE)
		ahead->workers = unwind_workers_allowed();
	if (ahead->workers > 1 && !pass->filling && unwind_ahead_start(ahead, index, end)) {
		int rc = pass_on(unwinder, err);

		unwind_ahead_join(ahead);
		unwinder->shared = true;
		stats->workers = MAX(stats->workers, ahead->workers);
		return rc;
	}
	if (index + 1 < end)
		unwind_sample_prefetch(unwind_queue_record(&unwinder->queue, index + 1));
	return unwinder->out.size < OUT_BATCH ? 0 : pass_on(unwinder, err);
}

/* It leaves the last samples for pass_on(). */
static int replay(struct unwinder *unwinder, struct replay_pass pass, struct error *err)
{
	struct unwind_queue *queue = &unwinder->queue;
	size_t done = 0;
	int rc = 1;

	if (!unwinder->setup.live)
		pass.mode = REPLAY_TO_END;
	collect(unwinder, 0);

	size_t end = timeline_sort(&queue->timeline, pass.horizon);

	while (end < queue->timeline.count && queue->timeline.entries[end].time == pass.horizon)
		end++;
	for (; done < end && queue->bytes > pass.bytes_left; done++) {
		if (done >= unwinder->ahead.end &&
		    (rc = look_ahead(unwinder, &pass, done, end, err)) < 0)
			break;
		rc = replay_one(unwinder, &pass, done, err);
		if (rc <= 0)
			break;
		unwind_queue_spend(queue, done);
	}
	unwind_ahead_forget(&unwinder->ahead);
	if (pass.mode == REPLAY_ROUND)
		unwinder->behind = pass.filling && !rc;
	if (unwind_queue_drop(queue, done) < 0)
		return error_no_memory(err);
	return MIN(rc, 0);
}

static int enqueue(struct unwinder *unwinder, const struct perf_event_header *record, uint64_t time,
		   struct error *err)
{
	return unwind_queue_copy(&unwinder->queue, record, time) < 0 ? error_no_memory(err) : 0;
}

static int copy_sample(struct unwinder *unwinder, const struct perf_event_header *record,
		       struct error *err)
{
	struct sample sample;

	if (sample_parse(record_event(unwinder->setup.schema, record), record, &sample) < 0)
		return refuse_sample(unwinder, record, err);

	/* Even holding whole stacks is too slow for a drain that has fallen behind. */
	bool top_only = unwinder->behind && unwinder->queue.bytes > unwinder->setup.queue_cap / 8 &&
			sample.stack_copied > STACK_TOP_SIZE;

	if (top_only)
		sample.stack_copied = STACK_TOP_SIZE;
	if (sample_padding(&sample)) {
		sample_copy_trimmed(unwinder->trimmed, record, &sample);
		((struct perf_event_header *)unwinder->trimmed)->misc |=
			top_only ? MISC_TOP_ONLY : 0;
		record = record_at(unwinder->trimmed, 0);
	}
	return enqueue(unwinder, record, sample.origin.time, err);
}

static int hold_sample(struct unwinder *unwinder, const struct schema_event *event,
		       const struct perf_event_header *record, struct error *err)
{
	const struct iovec *lent = unwinder->setup.lent;
	size_t room = event->attr.perf.sample_stack_user;

	/* A sample that is this large has the room for a stack, and the longest chain takes less.
	 */
	if (unwinder->setup.spared && record->size >= room)
		*unwinder->setup.spared += room - MIN(room, sizeof(uint64_t) * UNWIND_DEPTH_MAX);
	if (!lent || (uintptr_t)record - (uintptr_t)lent->iov_base >= lent->iov_len)
		return copy_sample(unwinder, record, err);

	/* Later samples are this long too, give or take their chains, unless the kernel cuts all.
	 */
	ptrdiff_t doubt = record->size == align_down(RECORD_SIZE_MAX, 8) ? 0 : 128;

	for (ptrdiff_t at = -doubt; at <= doubt + 32; at += doubt ? 64 : 32)
		__builtin_prefetch((const char *)record + 2 * (ptrdiff_t)record->size + at);
	return unwind_queue_borrow(&unwinder->queue, record, record_time(event, record)) < 0
		       ? error_no_memory(err)
		       : 0;
}

/* The queue is made anew, so that records of equal times keep their order. */
static int copy_borrowed(struct unwinder *unwinder, struct error *err)
{
	struct unwind_queue old = unwinder->queue;
	int rc = 0;

	unwinder->queue = unwinder->spare;
	for (size_t i = 0; i < old.timeline.count && rc == 0; i++) {
		const struct perf_event_header *record = unwind_queue_record(&old, i);

		rc = record == timeline_record(&old.timeline, i)
			     ? enqueue(unwinder, record, old.timeline.entries[i].time, err)
			     : copy_sample(unwinder, record, err);
	}
	timeline_drop(&old.timeline, old.timeline.count);
	unwinder->spare = (struct unwind_queue){ old.timeline };
	return rc;
}

/* A pipe carries its build ids among the records. */
static int note_other(struct unwinder *unwinder, const struct schema_event *event,
		      const struct perf_event_header *record, struct error *err)
{
	if (task_table_takes(event, record))
		return enqueue(unwinder, record, record_time(event, record), err);
	if (record->type == RECORD_HEADER_BUILD_ID &&
	    image_catalog_read_record(&unwinder->store.catalog, record) < 0)
		return error_no_memory(err);
	return 0;
}

static int unwinder_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct unwinder *unwinder = unwinder_of(stage);
	size_t cap = unwinder->setup.queue_cap;
	const char *unsent = data;

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(unwinder->setup.schema, record);

		if (record->type != PERF_RECORD_SAMPLE || !unwinder_takes(unwinder, event)) {
			TRY(note_other(unwinder, event, record, err));
			continue;
		}
		TRY(stage_records(stage->next, unsent, (size_t)((const char *)record - unsent),
				  err));
		unsent = (const char *)record + record->size;
		TRY(hold_sample(unwinder, event, record, err));
	}
	TRY(stage_records(stage->next, unsent, size - (size_t)(unsent - (const char *)data), err));
	if (unwinder->queue.bytes <= cap)
		return 0;
	TRY(replay(unwinder,
		   (struct replay_pass){ REPLAY_OVERFLOW, UINT64_MAX, cap - cap / 4,
					 .filling = rings_are_filling(unwinder) },
		   err));
	return pass_on(unwinder, err);
}

static int end_round(struct unwinder *unwinder, enum replay_mode mode, uint64_t deadline,
		     struct error *err)
{
	const struct timeline *queue = &unwinder->queue.timeline;
	uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);

	unwinder->shared = false;
	TRY(replay(unwinder, (struct replay_pass){ mode, unwinder->horizon, 0, deadline }, err));
	if (unwinder->queue.borrowed)
		TRY(copy_borrowed(unwinder, err));
	if (unwinder->setup.live && !unwinder->setup.workers && mode == REPLAY_ROUND)
		unwind_ahead_pace(&unwinder->ahead, start_ns, unwinder->behind);
	unwinder->owes_round = true;
	unwinder->owed_horizon =
		queue->count ? MIN(unwinder->horizon, queue->entries[0].time) : unwinder->horizon;
	return unwinder->shared && unwinder->setup.live && mode == REPLAY_ROUND
		       ? 0
		       : pass_on(unwinder, err);
}

static int unwinder_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct unwinder *unwinder = unwinder_of(stage);

	unwinder->horizon = MAX(unwinder->horizon, horizon);
	return end_round(unwinder, REPLAY_ROUND, 0, err);
}

int unwind_stage_catch_up(struct stage *stage, struct error *err)
{
	return end_round(unwinder_of(stage), REPLAY_CATCH_UP, now_ms() + CATCH_UP_MS, err);
}

static int unwinder_flush(struct stage *stage, struct error *err)
{
	TRY(replay(unwinder_of(stage), (struct replay_pass){ REPLAY_TO_END, UINT64_MAX }, err));
	TRY(pass_on(unwinder_of(stage), err));
	return stage_flush(stage->next, err);
}

static bool event_can_unwind(const struct schema_event *event)
{
	return (event->attr.perf.sample_type & STACK_FIELDS) == STACK_FIELDS && event->tid_at;
}

bool schema_can_unwind(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (event_can_unwind(schema->events[i]))
			return true;
	return false;
}

/* The attr that -g would have given. */
static void show_as_chains(struct schema_event *event)
{
	struct perf_event_attr *attr = &event->attr.perf;

	attr->sample_type = (attr->sample_type & ~STACK_FIELDS) | PERF_SAMPLE_CALLCHAIN;
	attr->sample_regs_user = attr->sample_stack_user = 0;
	attr->exclude_callchain_user = 0;
	schema_event_update(event);
}

/* A schema may also know ids that it does not list. */
static int make_schema(struct unwinder *unwinder, const bool *chosen)
{
	const struct schema *from = unwinder->setup.schema;
	struct schema *to = &unwinder->schema;

	TRY(schema_copy(from, to));
	hashmap_for_each(slot, &from->by_id)
		TRY(hashmap_put(&to->by_id, slot->key,
				to->events[((const struct schema_event *)slot->value)->index]));
	for (size_t i = 0; i < to->count; i++)
		if (event_can_unwind(to->events[i]) && (!chosen || chosen[i]))
			show_as_chains(to->events[i]);
	return 0;
}

static void unwinder_free(struct stage *stage)
{
	struct unwinder *unwinder = unwinder_of(stage);
	struct worker *worker = unwinder->store.worker;

	/* A worker that is stuck on a file is left behind. */
	if (worker && worker_wait(worker, ABANDON_AFTER_MS))
		worker_free(worker);
	unwind_ahead_done(&unwinder->ahead);
	cfi_store_done(&unwinder->store);
	unwind_tasks_done(&unwinder->tasks);
	timeline_done(&unwinder->queue.timeline);
	timeline_done(&unwinder->spare.timeline);
	schema_done(&unwinder->schema);
	buf_done(&unwinder->cache_folder);
	buf_done(&unwinder->out);
	free(unwinder);
}

static int prepare(struct unwinder *unwinder, const struct unwind_setup *setup, struct error *err)
{
	unwinder->store = (struct cfi_store){ .machine = setup->machine,
					      .cap = setup->cfi_cap,
					      .live = setup->live,
					      .catalog.same_kernel = setup->same_kernel };
	unwinder->store.catalog.cache =
		id_cache_folder(&unwinder->cache_folder, setup->cache_folder);
	if (unwinder->cache_folder.failed || make_schema(unwinder, setup->chosen) < 0)
		return error_no_memory(err);
	TRY(libdw_load(err));
	return worker_new("lrec-cfi", &unwinder->store.worker, err);
}

int unwind_stage_open(const struct unwind_setup *setup, struct stage **ret, struct error *err)
{
	/* What still waits at the end of a segment goes into the next. The horizon has stayed
	 * behind it, so the later stages still know its process. */
	static const struct stage_ops ops = { unwinder_records, unwinder_round, unwinder_flush,
					      NULL, unwinder_free };
	struct unwinder *unwinder = calloc(1, sizeof(*unwinder));

	if (!unwinder)
		return error_no_memory(err);
	unwinder->stage.ops = &ops;
	unwinder->setup = *setup;
	unwinder->samples.schema = setup->schema;
	unwinder->samples.tasks = &unwinder->tasks;
	unwinder->samples.store = &unwinder->store;
	unwinder->samples.may_be_shallow = setup->may_be_shallow;
	unwinder->samples.stats.files = &unwinder->store.stats;
	unwinder->samples.stats.workers = 1;
	unwinder->ahead =
		(struct unwind_ahead){ &unwinder->samples, &unwinder->queue,
				       MIN(setup->workers ?: 1, (size_t)UNWIND_WORKERS_MAX) };
	unwind_tasks_init(&unwinder->tasks, setup->schema);

	int rc = prepare(unwinder, setup, err);

	if (rc < 0) {
		unwinder_free(&unwinder->stage);
		return rc;
	}
	*ret = &unwinder->stage;
	return 0;
}

int unwind_stage_new(const struct capture *capture, const char *cache_folder, struct stage **ret,
		     struct error *err)
{
	const char *architecture = features_string(&capture->features, FEATURE_ARCH);
	struct unwind_setup setup = { .schema = &capture->schema,
				      .machine = machine_named(architecture),
				      .cache_folder = cache_folder,
				      .cfi_cap = CFI_STORE_CAP,
				      .queue_cap = OFFLINE_QUEUE_CAP };
	struct stage *stage;

	if (!setup.machine)
		return error_plain(err, ENOTSUP,
				   "cannot unwind %s: it is of %s, and lrec knows only x86-64 and "
				   "arm64",
				   capture->name, architecture);
	TRY(unwind_stage_open(&setup, &stage, err));
	if (image_catalog_read_features(&unwinder_of(stage)->store.catalog, &capture->features) <
	    0) {
		unwinder_free(stage);
		return error_no_memory(err);
	}
	*ret = stage;
	return 0;
}

const struct schema *unwind_stage_schema(const struct stage *stage)
{
	return &unwinder_of(stage)->schema;
}

const struct unwind_stats *unwind_stage_stats(const struct stage *stage)
{
	return &unwinder_of(stage)->samples.stats;
}

bool unwind_stage_borrows(const struct stage *stage)
{
	const struct unwinder *unwinder = unwinder_of(stage);

	return !unwinder->behind && unwinder->queue.bytes < unwinder->setup.queue_cap / 16;
}

struct stage *unwind_stage_preloader(struct stage *stage)
{
	return &unwinder_of(stage)->tasks.preloader;
}

int unwind_stage_fd(const struct stage *stage)
{
	return worker_fd(unwinder_of(stage)->store.worker);
}

void unwind_stage_lost(struct stage *stage)
{
	struct unwinder *unwinder = unwinder_of(stage);

	unwind_tasks_lost(&unwinder->tasks, unwinder->horizon);
}
