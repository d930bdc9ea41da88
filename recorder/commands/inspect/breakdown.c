#include "recorder/commands/inspect/breakdown.h"

#include "common/feature_parse.h"
#include "recorder/profile/waits.h"

#define LARGE_PARTS                                                           \
	(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK | \
	 PERF_SAMPLE_STACK_USER)

static void count_large_parts(struct breakdown *breakdown, const struct schema_event *event,
			      const struct perf_event_header *record)
{
	struct sample sample;

	if (sample_parse(event, record, &sample) < 0) {
		breakdown->malformed++;
		return;
	}
	breakdown->parts.chains += sample.chain_length * sizeof(*sample.chain);
	breakdown->parts.stacks += sample.stack_copied;
	breakdown->parts.stack_padding += sample.stack_size - sample.stack_copied;
	breakdown->parts.raw += sample.raw_size;
	breakdown->parts.branches += sample.branch_count * sizeof(*sample.branches);
}

/* Returns the frames that it leaves to the caller to count. Usually the call chain is the only
 * large part, and then it comes first. */
static inline uint64_t count_parts(struct breakdown *breakdown, const struct schema_event *event,
				   const struct perf_event_header *record, size_t size)
{
	uint64_t type = event->attr.perf.sample_type;
	size_t chain_at = event->fixed_size;

	if ((type & (LARGE_PARTS | PERF_SAMPLE_READ)) == PERF_SAMPLE_CALLCHAIN && size > chain_at &&
	    record_u64(record, chain_at) < (size - chain_at) / 8)
		return record_u64(record, chain_at);
	if (type & LARGE_PARTS)
		count_large_parts(breakdown, event, record);
	return 0;
}

static uint32_t pid_of(const struct schema_event *event, const struct perf_event_header *record)
{
	return event->tid_at ? *(const uint32_t *)record_at(record, event->tid_at) : UINT32_MAX;
}

/* Counts the samples from *next on that share a size and a process, with the sums in registers.
 * `unpacked` is NULL, or has the true fields of the only one. */
static inline int count_samples(struct breakdown *breakdown, const struct schema_event *event,
				const struct sample *unpacked,
				const struct perf_event_header **next,
				const struct perf_event_header *end)
{
	const struct schema *schema = &breakdown->capture->schema;
	struct tally *tally = &breakdown->tally;
	const struct perf_event_header *record = *next;
	size_t size = record->size;
	uint32_t pid = unpacked ? unpacked->origin.pid : pid_of(event, record);
	uint64_t before_first = tally->first_sample_time - 1; /* so time 0 loses to all */
	uint64_t last = tally->last_sample_time;
	uint64_t count = 0, frames = 0;

	do {
		const struct perf_event_attr *attr = &event->attr.perf;
		struct event_breakdown *counts = &breakdown->events[event->index];
		uint64_t time = event->time_at ? record_u64(record, event->time_at) : 0;
		uint64_t period = event->period_at ? record_u64(record, event->period_at)
				  : attr->freq     ? 1
						   : attr->sample_period;

		frames += count_parts(breakdown, event, record, size);
		tally->samples[event->index]++;
		counts->bytes += size;
		counts->period += unpacked ? unpacked->period : period;
		time = time_is_made_up(time) ? 0 : time;
		before_first = MIN(before_first, time - 1);
		last = MAX(last, time);
		count++;
		record = record_at(record, size);
	} while (!unpacked && record < end && record->type == PERF_RECORD_SAMPLE &&
		 record->size == size && (event = record_event(schema, record)) &&
		 pid_of(event, record) == pid && !waits_are_packed(event));
	*next = record;
	tally->types[PERF_RECORD_SAMPLE].count += count;
	tally->types[PERF_RECORD_SAMPLE].bytes += count * size;
	tally->first_sample_time = before_first + 1;
	tally->last_sample_time = last;
	breakdown->parts.chains += frames * sizeof(uint64_t);
	return costs_add_samples(&breakdown->costs, pid, count, count * size);
}

static int count_packed_wait(struct breakdown *breakdown, const struct schema_event *event,
			     const struct perf_event_header **next)
{
	AUTO(buf_done) struct buf room = { 0 };
	struct sample sample;
	int rc = sample_parse_unpacked(event, *next, NULL, &room, &sample);

	if (rc == -ENOMEM)
		return rc;
	if (rc < 0) {
		/* count_parts() finds only those whose outer fields are bad. */
		breakdown->malformed += sample_parse(event, *next, &sample) == 0;
		sample = (struct sample){ .origin.pid = UINT32_MAX };
	}
	return count_samples(breakdown, event, &sample, next, NULL);
}

static void count_other(struct breakdown *breakdown, const struct schema_event *event,
			const struct perf_event_header *record)
{
	struct event_breakdown *counts = &breakdown->events[event->index];

	if (!record_is_whole(event, record)) {
		breakdown->malformed++;
	} else if (record->type == PERF_RECORD_THROTTLE) {
		counts->throttles++;
	} else if (record->type == PERF_RECORD_LOST_SAMPLES) {
		uint64_t count = ((const struct lost_samples_record *)record)->count;

		counts->lost_samples += count;
		breakdown->lost_samples += count;
	}
}

static int count_records(struct breakdown *breakdown, const struct reader_batch *batch)
{
	const struct schema *schema = &breakdown->capture->schema;

	if (batch->size != batch->stored_size)
		breakdown->tally
			.types[MIN(record_at(batch->data, 0)->type, (uint32_t)RECORD_TYPE_END)]
			.bytes -= batch->size - batch->stored_size;
	for (const struct perf_event_header *record = batch->data,
					    *end = record_at(record, batch->size);
	     record < end;) {
		const struct schema_event *event = record_event(schema, record);

		if (event && record->type == PERF_RECORD_SAMPLE) {
			TRY(waits_are_packed(event)
				    ? count_packed_wait(breakdown, event, &record)
				    : count_samples(breakdown, event, NULL, &record, end));
			continue;
		}
		tally_records(&breakdown->tally, schema, record, record->size);
		breakdown->malformed += !event && record->type < RECORD_USER_FIRST;
		if (event) {
			count_other(breakdown, event, record);
			TRY(costs_add(&breakdown->costs, event, record));
		}
		record = record_at(record, record->size);
	}
	return 0;
}

static int count_batch(struct breakdown *breakdown, const struct reader_batch *batch)
{
	if (batch->inflated)
		breakdown->unpacked_bytes += batch->stored_size;
	if (!batch->framing)
		return count_records(breakdown, batch);
	breakdown->tally.types[batch->framing].count++;
	breakdown->tally.types[batch->framing].bytes += batch->stored_size;
	if (record_type_is_compressed(batch->framing))
		breakdown->packed_bytes += batch->stored_size;
	return 0;
}

int breakdown_take(struct breakdown *breakdown, struct reader *reader, struct error *err)
{
	struct reader_batch batch;
	int rc;

	breakdown->capture = reader_capture(reader);
	breakdown->events = calloc(breakdown->capture->schema.count, sizeof(*breakdown->events));
	if (!breakdown->events ||
	    tally_init(&breakdown->tally, breakdown->capture->schema.count) < 0)
		return error_no_memory(err);
	while ((rc = reader_next(reader, &batch, err)) > 0)
		if (count_batch(breakdown, &batch) < 0)
			return error_no_memory(err);
	TRY(rc);
	return costs_finish(&breakdown->costs) < 0 ? error_no_memory(err) : 0;
}

void breakdown_done(struct breakdown *breakdown)
{
	tally_done(&breakdown->tally);
	costs_done(&breakdown->costs);
	free(breakdown->events);
}

struct tally_row breakdown_row(const struct breakdown *breakdown, uint32_t type)
{
	struct tally_row unknown = { 0 };

	if (record_type_name(type))
		return breakdown->tally.types[type];
	for (uint32_t other = 0; type == RECORD_TYPE_END && other <= RECORD_TYPE_END; other++) {
		if (!record_type_name(other)) {
			unknown.count += breakdown->tally.types[other].count;
			unknown.bytes += breakdown->tally.types[other].bytes;
		}
	}
	return unknown;
}

uint64_t breakdown_plain_size(const struct breakdown *breakdown)
{
	return breakdown->capture->size - breakdown->packed_bytes + breakdown->unpacked_bytes;
}

double breakdown_share(const struct breakdown *breakdown, uint64_t bytes)
{
	return (double)bytes / (double)breakdown_plain_size(breakdown);
}

bool breakdown_type_is_pruned(const struct breakdown *breakdown, uint32_t type)
{
	return record_type_describes_task(type) &&
	       features_version_has(&breakdown->capture->features, "pruned");
}

void breakdown_advise(const struct breakdown *breakdown, struct buf *out)
{
	const struct sample_parts *parts = &breakdown->parts;
	double stacks = 100 * breakdown_share(breakdown, parts->stacks + parts->stack_padding);
	double sideband = 100 * breakdown_share(breakdown, tally_sideband(&breakdown->tally).bytes);
	double chains = 100 * breakdown_share(breakdown, parts->chains);

	if (stacks > 50)
		buf_printf(out,
			   "Stack copies are %.0f%% of this file: lrec prune --unwind turns them "
			   "into call chains.",
			   stacks);
	else if (sideband > 50 && !breakdown_type_is_pruned(breakdown, PERF_RECORD_MMAP2))
		buf_printf(
			out,
			"Sideband is %.0f%% of this file: lrec prune drops what no sample needs.",
			sideband);
	else if (sideband > 50)
		buf_printf(out,
			   "Sideband is %.0f%% of this file even after pruning: --no-sideband "
			   "records none, at the cost of names.",
			   sideband);
	else if (chains > 50 && !breakdown->packed_bytes)
		buf_printf(out,
			   "Call chains are %.0f%% of this file: lrec prune -z compresses them.",
			   chains);
}
