#include "recorder/derive/deferred.h"

#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/events/call_graph.h"
#include "recorder/tasks/timeline.h"

#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define HELD_CAP (64 * MIB) /* past it, a thread's samples go on without their user part */
#define OUT_BATCH (32 * KIB)

struct chain_record {
	struct perf_event_header header;
	uint64_t cookie, length;
	uint64_t frames[];
};

/* One thread's present stay in the kernel. Samples can come after its chain too. */
struct stay {
	uint64_t cookie;
	struct buf chain; /* its record, once that has come */
	struct buf held;
	uint64_t held_since;
	uint64_t seen_at;
};

struct joiner {
	struct stage stage;
	const struct schema *schema;
	uint64_t patience_ns;
	struct deferred_stats stats;
	struct timeline queue;
	struct hashmap stays; /* by tid */
	size_t held_bytes;
	uint64_t now, passed; /* the horizons that came in and went out */
	uint64_t oldest;      /* for keep_stay() */
	struct buf out;
};

static struct joiner *joiner_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct joiner, stage);
}

bool schema_defers(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (ATTR_FLAGS(&schema->events[i]->attr) &
		    (ATTR_DEFER_CALLCHAIN | ATTR_DEFER_OUTPUT))
			return true;
	return false;
}

static bool is_deferred(const struct schema_event *event, const struct perf_event_header *record,
			struct sample *ret)
{
	return sample_parse(event, record, ret) == 0 && ret->chain_length >= 2 &&
	       ret->chain[ret->chain_length - 2] == CONTEXT_USER_DEFERRED;
}

static size_t frames_allowed(const struct schema_event *event,
			     const struct perf_event_header *record, const struct sample *sample)
{
	size_t room = (RECORD_SIZE_MAX - record->size) / 8U + 1;
	size_t depth = event->attr.perf.sample_max_stack;
	size_t in_kernel = MAX(sample->chain_length, (size_t)3) - 3;

	return depth ? MIN(room, depth - MIN(depth, in_kernel)) : room;
}

/* `chain` may be NULL. */
static void write_joined(struct joiner *joiner, const struct perf_event_header *record,
			 const struct chain_record *chain)
{
	const struct schema_event *event = record_event(joiner->schema, record);
	struct buf *out = &joiner->out;
	struct sample sample;

	if (!is_deferred(event, record, &sample))
		return;

	size_t start = out->size, end = sample.chain_at + 8 * (1 + sample.chain_length);
	size_t frames = chain ? MIN(chain->length, frames_allowed(event, record, &sample)) : 0;

	buf_add(out, record, end - 16);
	if (frames) {
		buf_add_u64(out, PERF_CONTEXT_USER);
		buf_add(out, chain->frames, 8 * frames);
	}
	buf_add(out, record_at(record, end), record->size - end);
	if (out->failed)
		return;

	uint64_t *words = (uint64_t *)(out->data + start);

	((struct perf_event_header *)words)->size = (uint16_t)(out->size - start);
	words[sample.chain_at / 8] = sample.chain_length - 2 + !!frames + frames;
	*(chain ? &joiner->stats.joined : &joiner->stats.unjoined) += 1;
	if (joiner->patience_ns && event->time_at && sample.origin.time < joiner->passed) {
		words[event->time_at / 8] = joiner->passed;
		joiner->stats.late++;
	}
}

static void release(struct joiner *joiner, struct stay *stay)
{
	joiner->out.failed |= stay->held.failed || stay->chain.failed;
	record_for_each(record, stay->held.data, stay->held.size)
		write_joined(joiner, record,
			     stay->chain.size ? (const void *)stay->chain.data : NULL);
	joiner->held_bytes -= stay->held.size;
	buf_clear(&stay->held);
}

static void stay_free(struct stay *stay)
{
	buf_done(&stay->chain);
	buf_done(&stay->held);
	free(stay);
}

static int apply(struct joiner *joiner, const struct perf_event_header *record, struct error *err)
{
	const struct schema_event *event = record_event(joiner->schema, record);
	struct record_origin origin = record_origin(event, record);
	struct stay *stay = hashmap_get_or_add(&joiner->stays, origin.tid, sizeof(*stay));
	struct sample sample;
	uint64_t cookie = 0; /* for an exit, after which no chain comes */

	if (!stay)
		return error_no_memory(err);
	if (record->type == PERF_RECORD_CALLCHAIN_DEFERRED)
		cookie = ((const struct chain_record *)record)->cookie;
	else if (record->type == PERF_RECORD_SAMPLE && is_deferred(event, record, &sample))
		cookie = sample.chain[sample.chain_length - 1];
	if (cookie != stay->cookie || record->type == PERF_RECORD_EXIT) {
		release(joiner, stay);
		buf_clear(&stay->chain);
	}
	stay->cookie = cookie;
	stay->seen_at = origin.time;
	if (record->type == PERF_RECORD_SAMPLE) {
		stay->held_since = stay->held.size ? stay->held_since : origin.time;
		buf_add(&stay->held, record, record->size);
		joiner->held_bytes += stay->held.failed ? 0 : record->size;
	} else if (record->type == PERF_RECORD_CALLCHAIN_DEFERRED && !stay->chain.size) {
		buf_add(&stay->chain, record, record->size);
	}
	if (stay->held.failed || stay->chain.failed)
		return error_no_memory(err);
	if (stay->chain.size || joiner->held_bytes > HELD_CAP)
		release(joiner, stay);
	return joiner->out.size < OUT_BATCH ? 0 : stage_pass(joiner->stage.next, &joiner->out, err);
}

static int replay(struct joiner *joiner, uint64_t horizon, struct error *err)
{
	size_t count = timeline_sort(&joiner->queue, horizon), done = 0;
	int rc = 0;

	while (done < count && rc == 0)
		rc = apply(joiner, timeline_record(&joiner->queue, done++), err);
	if (timeline_drop(&joiner->queue, done) < 0)
		return error_no_memory(err);
	return rc < 0 ? rc : stage_pass(joiner->stage.next, &joiner->out, err);
}

static bool is_whole_chain(const struct schema_event *event, const struct perf_event_header *record)
{
	size_t size = record->size - event->trailer_size;

	return size >= sizeof(struct chain_record) &&
	       ((const struct chain_record *)record)->length <=
		       (size - sizeof(struct chain_record)) / 8;
}

static int joiner_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct joiner *joiner = joiner_of(stage);

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(joiner->schema, record);
		uint64_t time = record_time(event, record);
		struct sample sample;
		bool chain = event && record->type == PERF_RECORD_CALLCHAIN_DEFERRED;
		bool taken = chain || (event && record->type == PERF_RECORD_SAMPLE &&
				       is_deferred(event, record, &sample));

		if (!taken)
			buf_add(&joiner->out, record, record->size);
		if (chain ? !is_whole_chain(event, record)
			  : !taken && !(event && record->type == PERF_RECORD_EXIT))
			continue;
		if (!time)
			TRY(apply(joiner, record, err));
		else if (timeline_add(&joiner->queue, record, time) < 0)
			return error_no_memory(err);
	}
	return stage_pass(stage->next, &joiner->out, err);
}

static bool keep_stay(void *context, void *value)
{
	struct joiner *joiner = context;
	struct stay *stay = value;

	if (!stay->held.size && stay->seen_at && stay->seen_at + NS_PER_SEC < joiner->now) {
		stay_free(stay);
		return false;
	}
	if (stay->held.size &&
	    (!joiner->patience_ns || stay->held_since + joiner->patience_ns > joiner->now))
		joiner->oldest = MIN(joiner->oldest, stay->held_since);
	return true;
}

static int joiner_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct joiner *joiner = joiner_of(stage);

	TRY(replay(joiner, horizon, err));
	joiner->now = joiner->oldest = horizon;
	hashmap_filter(&joiner->stays, keep_stay, joiner);
	joiner->passed = MAX(joiner->passed, joiner->oldest);
	return stage_round(stage->next, joiner->passed, err);
}

static int joiner_flush(struct stage *stage, struct error *err)
{
	struct joiner *joiner = joiner_of(stage);

	TRY(replay(joiner, UINT64_MAX, err));
	hashmap_for_each(slot, &joiner->stays)
		release(joiner, slot->value);
	TRY(stage_pass(stage->next, &joiner->out, err));
	return stage_flush(stage->next, err);
}

static void joiner_free(struct stage *stage)
{
	struct joiner *joiner = joiner_of(stage);

	hashmap_for_each(slot, &joiner->stays)
		stay_free(slot->value);
	hashmap_done(&joiner->stays);
	timeline_done(&joiner->queue);
	buf_done(&joiner->out);
	free(joiner);
}

int deferred_stage_new(const struct schema *schema, uint64_t patience_ns, struct stage **ret,
		       struct error *err)
{
	/* What still waits at the end of a segment goes into the next. */
	static const struct stage_ops ops = { joiner_records, joiner_round, joiner_flush, NULL,
					      joiner_free };
	struct joiner *joiner = malloc(sizeof(*joiner));

	if (!joiner)
		return error_no_memory(err);
	*joiner = (struct joiner){ { &ops }, schema, patience_ns };
	*ret = &joiner->stage;
	return 0;
}

const struct deferred_stats *deferred_stage_stats(const struct stage *stage)
{
	return &joiner_of(stage)->stats;
}

void deferred_report(const struct deferred_stats *stats)
{
	if (stats->unjoined)
		notice("samples with no user stack, since their task had not left the kernel when "
		       "it "
		       "or the capture ended, or the stack was lost: %s",
		       format_count(stats->unjoined).text);
	if (stats->late)
		notice("samples that have a later time than they were taken at, since their task "
		       "stayed long in the kernel: %s",
		       format_count(stats->late).text);
}
