/* When a sample is unwound. The queue is replayed in time order, so the table is always as it was
 * when the sample was taken. A walk takes microseconds and makes no system call, so it runs on the
 * caller's thread, and gives way to draining. */
#include <string.h>

#include "recorder/stacks/trim.h"
#include "recorder/stacks/unwinder.h"

#define OUT_BATCH (32 * KIB)
#define LOOK_UP_EVERY 1024  /* frames, to see whether draining is pressed */
#define SAMPLE_WEIGHT 16    /* what a sample costs besides, in frames */
#define SHED_STACK_SIZE 512 /* what is kept of a stack while unwinding falls behind */
#define SHRINK_EVERY 16384  /* frames, each of which may have added a rule */
#define CATCH_UP_MS 20      /* the longest that the end of a file waits for the worker */
#define STUCK_AFTER_MS 2000 /* with no job done; then nothing waits for the worker any more */

/* How one pass over the queue treats a sample that has to wait, and a pressed drain. */
enum manner {
	MANNER_POLITE,   /* stops for either */
	MANNER_CATCH_UP, /* waits a little */
	MANNER_PATIENT,  /* waits as long as the worker gets on */
	MANNER_OVERFLOW, /* cuts the sample short for either */
};

struct pass {
	enum manner manner;
	uint64_t horizon;  /* the newest time to replay */
	size_t bytes_left; /* stops once the queue is down to this */
	uint64_t deadline; /* of the waiting when catching up */
	bool pressed;
	uint64_t work; /* since the last look */
};

static uint64_t now_ms(void)
{
	return clock_ns(CLOCK_MONOTONIC) / NS_PER_MS;
}

static int pass_on(struct unwinder *unwinder, struct error *err)
{
	struct buf *out = &unwinder->out;

	if (out->failed)
		return error_no_memory(err);

	int rc = stage_records(unwinder->stage.next, out->data, out->size, err);

	buf_clear(out);
	return rc;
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
static int patience_ms(struct unwinder *unwinder)
{
	if (!unwinder->setup.live)
		return -1;

	uint64_t now = now_ms();

	unwinder->waiting_since = unwinder->waiting_since ?: now;
	return STUCK_AFTER_MS - (int)MIN(now - unwinder->waiting_since, STUCK_AFTER_MS);
}

/* Returns false if the sample stays in the queue. */
static bool take_sample(struct unwinder *unwinder, const struct pass *pass,
			const struct perf_event_header *record)
{
	if (pass->manner == MANNER_OVERFLOW)
		return unwinder_rewrite(unwinder, record,
					pass->pressed ? EFFORT_LEAST : EFFORT_NO_WAITING);
	while (!unwinder_rewrite(unwinder, record, EFFORT_FULL)) {
		int wait_ms = patience_ms(unwinder);

		if (!wait_ms)
			return unwinder_rewrite(unwinder, record, EFFORT_NO_WAITING);
		if (pass->manner != MANNER_PATIENT) {
			wait_ms = (int)(pass->deadline - MIN(pass->deadline, now_ms()));
			if (!wait_ms)
				return false;
		}
		collect(unwinder, wait_ms);
	}
	return true;
}

static bool is_pressed(const struct unwinder *unwinder)
{
	return unwinder->setup.is_pressed && unwinder->setup.is_pressed(unwinder->setup.context);
}

/* Returns 1, or 0 if the pass ends before this record. */
static int replay_one(struct unwinder *unwinder, struct pass *pass,
		      const struct perf_event_header *record, struct error *err)
{
	if (record->type != PERF_RECORD_SAMPLE) {
		TRY(unwind_tasks_apply(&unwinder->tasks, record, err));
		return 1;
	}

	uint64_t frames = unwinder->stats.frames;

	if ((pass->pressed && pass->manner == MANNER_POLITE) ||
	    !take_sample(unwinder, pass, record))
		return 0;
	pass->work += unwinder->stats.frames - frames + SAMPLE_WEIGHT;
	if (pass->work >= LOOK_UP_EVERY) {
		pass->work = 0;
		pass->pressed = is_pressed(unwinder);
	}
	unwinder->store.walk_number++;
	if (frames / SHRINK_EVERY != unwinder->stats.frames / SHRINK_EVERY)
		cfi_store_shrink(&unwinder->store);
	if (unwinder->out.size >= OUT_BATCH)
		TRY(pass_on(unwinder, err));
	return 1;
}

/* A backlog may last for many rounds, so its bytes are moved only once half of them are dead. */
static int drop(struct unwinder *unwinder, size_t count)
{
	struct timeline *queue = &unwinder->queue;

	if (!count || unwinder->queue_bytes <= queue->records.size / 2)
		return timeline_drop(queue, count);
	queue->count -= count;
	memmove(queue->entries, queue->entries + count, queue->count * sizeof(*queue->entries));
	return 0;
}

static int replay(struct unwinder *unwinder, struct pass pass, struct error *err)
{
	struct timeline *queue = &unwinder->queue;
	size_t done = 0;
	int rc = 1;

	if (!unwinder->setup.live)
		pass.manner = MANNER_PATIENT;
	collect(unwinder, 0);
	timeline_sort(queue, 0);
	for (; done < queue->count && queue->entries[done].time <= pass.horizon &&
	       unwinder->queue_bytes > pass.bytes_left;
	     done++) {
		const struct perf_event_header *record = timeline_record(queue, done);

		rc = replay_one(unwinder, &pass, record, err);
		if (rc <= 0)
			break;
		unwinder->queue_bytes -= record->size;
	}
	if (pass.manner == MANNER_POLITE)
		unwinder->behind = pass.pressed && !rc;
	if (drop(unwinder, done) < 0)
		return error_no_memory(err);
	return rc < 0 ? rc : pass_on(unwinder, err);
}

static int enqueue(struct unwinder *unwinder, const struct perf_event_header *record, uint64_t time,
		   struct error *err)
{
	if (timeline_add(&unwinder->queue, record, time) < 0)
		return error_no_memory(err);
	unwinder->queue_bytes += record->size;
	return 0;
}

static int hold_sample(struct unwinder *unwinder, const struct schema_event *event,
		       const struct perf_event_header *record, struct error *err)
{
	struct sample sample;

	if (sample_parse(event, record, &sample) < 0)
		return error_plain(err, EBADMSG,
				   "cannot unwind a sample of %s: its fields run past its end",
				   event->name);

	/* Even holding whole stacks is too slow for a drain that has fallen behind. */
	bool shed = unwinder->behind && unwinder->queue_bytes > unwinder->setup.queue_cap / 8 &&
		    sample.stack_copied > SHED_STACK_SIZE;

	if (shed)
		sample.stack_copied = SHED_STACK_SIZE;
	if (sample_padding(&sample)) {
		sample_copy_trimmed(unwinder->trimmed, record, &sample);
		((struct perf_event_header *)unwinder->trimmed)->misc |= shed ? MISC_SHED : 0;
		record = record_at(unwinder->trimmed, 0);
	}
	return enqueue(unwinder, record, sample.origin.time, err);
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

int unwinder_records(struct stage *stage, const void *data, size_t size, struct error *err)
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
	if (unwinder->queue_bytes <= cap)
		return 0;
	return replay(unwinder,
		      (struct pass){ MANNER_OVERFLOW, UINT64_MAX, cap - cap / 4,
				     .pressed = is_pressed(unwinder) },
		      err);
}

static int end_round(struct unwinder *unwinder, enum manner manner, uint64_t deadline,
		     struct error *err)
{
	const struct timeline *queue = &unwinder->queue;

	TRY(replay(unwinder, (struct pass){ manner, unwinder->horizon, 0, deadline }, err));
	return stage_round(unwinder->stage.next,
			   queue->count ? MIN(unwinder->horizon, queue->entries[0].time)
					: unwinder->horizon,
			   err);
}

int unwinder_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct unwinder *unwinder = unwinder_of(stage);

	unwinder->horizon = MAX(unwinder->horizon, horizon);
	return end_round(unwinder, MANNER_POLITE, 0, err);
}

int unwind_stage_catch_up(struct stage *stage, struct error *err)
{
	return end_round(unwinder_of(stage), MANNER_CATCH_UP, now_ms() + CATCH_UP_MS, err);
}

int unwinder_flush(struct stage *stage, struct error *err)
{
	TRY(replay(unwinder_of(stage), (struct pass){ MANNER_PATIENT, UINT64_MAX }, err));
	return stage_flush(stage->next, err);
}
