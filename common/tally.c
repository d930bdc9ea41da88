#include "common/tally.h"

int tally_init(struct tally *tally, size_t event_count)
{
	*tally = (struct tally){ .event_count = event_count };
	tally->samples = calloc(event_count + 1, sizeof(*tally->samples));
	return tally->samples ? 0 : -ENOMEM;
}

void tally_done(struct tally *tally)
{
	free(tally->samples);
	*tally = (struct tally){ 0 };
}

/* Time 0 means none, so it must lose to any other. */
static uint64_t earlier(uint64_t a, uint64_t b)
{
	return MIN(a - 1, b - 1) + 1;
}

static const struct perf_event_header *
tally_samples(struct tally *tally, const struct perf_event_header *record, struct sample_run run)
{
	size_t time_at = run.event ? run.event->time_at : 0;
	uint64_t before_first = tally->first_sample_time - 1; /* as in earlier() */
	uint64_t last = tally->last_sample_time;
	uint64_t count = 0;

	do {
		uint64_t time = time_at ? record_u64(record, time_at) : 0;

		/* This loop leaves the memory idle, which the writer's copy then keeps busy. */
		__builtin_prefetch((const char *)record + 12 * KIB);
		before_first = MIN(before_first, time - 1);
		last = MAX(last, time);
		record = record_at(record, run.size);
		count++;
	} while (sample_run_has(&run, record));
	tally->types[PERF_RECORD_SAMPLE].count += count;
	tally->types[PERF_RECORD_SAMPLE].bytes += count * run.size;
	if (run.event && run.event->index < tally->event_count)
		tally->samples[run.event->index] += count;
	tally->first_sample_time = before_first + 1;
	tally->last_sample_time = last;
	return record;
}

static const struct perf_event_header *tally_other(struct tally *tally,
						   const struct perf_event_header *record,
						   const struct schema_event *event)
{
	struct tally_row *row = &tally->types[MIN(record->type, (uint32_t)RECORD_TYPE_END)];
	uint64_t time = record_time(event, record);

	row->count++;
	row->bytes += record->size;
	/* Readers do not sort a record of time ~0. */
	if (time != UINT64_MAX)
		tally->newest_time = MAX(tally->newest_time, time);
	if (record->type == PERF_RECORD_LOST && record_is_whole(event, record))
		tally->lost_records += ((const struct lost_record *)record)->count;
	return record_at(record, record->size);
}

void tally_records(struct tally *tally, const struct schema *schema, const void *data, size_t size)
{
	const struct perf_event_header *record = data, *end = size ? record_at(data, size) : data;

	while (record < end)
		if (record->type == PERF_RECORD_SAMPLE)
			record = tally_samples(tally, record, sample_run_from(schema, record, end));
		else
			record = tally_other(tally, record, record_event(schema, record));
	tally->newest_time = MAX(tally->newest_time, tally->last_sample_time);
}

void tally_merge(struct tally *to, const struct tally *from)
{
	for (size_t i = 0; i < ARRAY_SIZE(to->types); i++) {
		to->types[i].count += from->types[i].count;
		to->types[i].bytes += from->types[i].bytes;
	}
	for (size_t i = 0; i < MIN(to->event_count, from->event_count); i++)
		to->samples[i] += from->samples[i];
	to->first_sample_time = earlier(to->first_sample_time, from->first_sample_time);
	to->last_sample_time = MAX(to->last_sample_time, from->last_sample_time);
	to->newest_time = MAX(to->newest_time, from->newest_time);
	to->lost_records += from->lost_records;
}

bool record_type_is_sideband(uint32_t type)
{
	switch (type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
	case PERF_RECORD_NAMESPACES:
	case PERF_RECORD_KSYMBOL:
	case PERF_RECORD_BPF_EVENT:
	case PERF_RECORD_CGROUP:
	case PERF_RECORD_TEXT_POKE:
		return true;
	default:
		return false;
	}
}

struct tally_row tally_sideband(const struct tally *tally)
{
	struct tally_row sum = { 0 };

	for (uint32_t type = 0; type < RECORD_USER_FIRST; type++) {
		if (record_type_is_sideband(type)) {
			sum.count += tally->types[type].count;
			sum.bytes += tally->types[type].bytes;
		}
	}
	return sum;
}
