#include "recorder/engine/flight.h"

#include "common/tally.h"

#define PARTS 16 /* the held samples are given up in about this many steps */

/* Records in the order they were drained, and the horizon that holds after them. */
struct part {
	struct part *next;
	struct buf records;
	uint64_t sample_bytes;
	uint64_t horizon;
};

struct flight {
	struct stage stage;
	struct sideband *sideband;
	uint64_t capacity;
	struct part *oldest, *newest;
	struct part *idle; /* kept for its memory */
	uint64_t bytes, sample_bytes;
	uint64_t horizon;
	uint64_t overwritten, overwritten_until;
};

static void part_free(struct part *part)
{
	if (part)
		buf_done(&part->records);
	free(part);
}

static void drop_oldest(struct flight *flight)
{
	struct part *part = flight->oldest;

	flight->oldest = part->next;
	if (!flight->oldest)
		flight->newest = NULL;
	flight->bytes -= part->records.size;
	flight->sample_bytes -= part->sample_bytes;
	part_free(flight->idle);
	flight->idle = part;
}

static int pass_oldest(struct flight *flight, bool sideband_only, struct error *err)
{
	const struct part *part = flight->oldest;

	if (!sideband_only) {
		TRY(stage_records(flight->stage.next, part->records.data, part->records.size, err));
	} else {
		flight->overwritten_until = part->horizon;
		record_for_each(record, part->records.data, part->records.size) {
			flight->overwritten += record->type == PERF_RECORD_SAMPLE;
			if (record_type_is_sideband(record->type))
				TRY(stage_records(flight->stage.next, record, record->size, err));
		}
	}
	TRY(stage_round(flight->stage.next, part->horizon, err));
	drop_oldest(flight);
	return 0;
}

static int add_part(struct flight *flight)
{
	struct part *part = flight->idle ? TAKE(flight->idle) : calloc(1, sizeof(*part));

	if (!part)
		return -ENOMEM;
	*part = (struct part){ .records = part->records, .horizon = flight->horizon };
	buf_clear(&part->records);
	*(flight->newest ? &flight->newest->next : &flight->oldest) = part;
	flight->newest = part;
	return 0;
}

static int hold(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct flight *flight = CONTAINER_OF(stage, struct flight, stage);

	if ((!flight->newest || flight->newest->records.size >= flight->capacity / PARTS) &&
	    add_part(flight) < 0)
		return error_no_memory(err);

	struct part *part = flight->newest;
	uint64_t sample_bytes = 0;

	buf_add(&part->records, data, size);
	if (part->records.failed)
		return error_no_memory(err);
	record_for_each(record, data, size)
		sample_bytes += record_type_is_sideband(record->type) ? 0 : record->size;
	part->sample_bytes += sample_bytes;
	flight->sample_bytes += sample_bytes;
	flight->bytes += size;
	return 0;
}

static bool oldest_must_go(const struct flight *flight)
{
	const struct part *part = flight->oldest;

	if (part == flight->newest)
		return false;
	return !part->sample_bytes ||
	       flight->sample_bytes - part->sample_bytes >= flight->capacity ||
	       flight->bytes > flight->capacity + FLIGHT_SIDEBAND_CAP;
}

static int end_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct flight *flight = CONTAINER_OF(stage, struct flight, stage);

	flight->horizon = horizon;
	if (flight->newest)
		flight->newest->horizon = horizon;
	while (oldest_must_go(flight))
		TRY(pass_oldest(flight, true, err));
	return 0;
}

static int release(struct flight *flight, struct error *err)
{
	sideband_mute(flight->sideband, false);
	TRY(stage_segment(flight->stage.next, err));
	while (flight->oldest)
		TRY(pass_oldest(flight, false, err));
	return stage_flush(flight->stage.next, err);
}

int flight_snapshot(struct flight *flight, struct error *err)
{
	sideband_hurry(flight->sideband, true);

	int rc = release(flight, err);

	sideband_hurry(flight->sideband, false);
	sideband_mute(flight->sideband, true);
	return rc;
}

static int flush(struct stage *stage, struct error *err)
{
	return release(CONTAINER_OF(stage, struct flight, stage), err);
}

int flight_new(uint64_t capacity, struct sideband *sideband, struct flight **ret, struct error *err)
{
	static const struct stage_ops ops = { .records = hold, .round = end_round, .flush = flush };
	struct flight *flight = malloc(sizeof(*flight));

	if (!flight)
		return error_no_memory(err);
	*flight = (struct flight){ .stage = { &ops, sideband_stage(sideband) },
				   .sideband = sideband,
				   .capacity = capacity };
	sideband_mute(sideband, true);
	*ret = flight;
	return 0;
}

void flight_free(struct flight *flight)
{
	if (!flight)
		return;
	while (flight->oldest)
		drop_oldest(flight);
	part_free(flight->idle);
	free(flight);
}

struct stage *flight_stage(struct flight *flight)
{
	return &flight->stage;
}

uint64_t flight_overwritten(const struct flight *flight)
{
	return flight->overwritten;
}

uint64_t flight_held_since(const struct flight *flight)
{
	return flight->overwritten_until;
}
