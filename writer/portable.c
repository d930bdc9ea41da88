#include "writer/portable.h"

/* Before 6.0, perf takes a counter's loss in a sample for the next counter's value. LOST_SAMPLES
 * records say the same. */
static bool samples_hold_loss(const struct schema_event *event)
{
	return event->attr.perf.sample_type & PERF_SAMPLE_READ &&
	       event->attr.perf.read_format & PERF_FORMAT_LOST;
}

union attr portable_attr(const struct schema_event *event)
{
	union attr attr = event->attr;

	/* Each mapping says so itself, and at this bit perf 5.10 drops the events' names. */
	attr.perf.build_id = 0;
	if (samples_hold_loss(event))
		attr.perf.read_format &= ~(uint64_t)PERF_FORMAT_LOST;
	return attr;
}

bool portable_changes_records(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (samples_hold_loss(schema->events[i]))
			return true;
	return false;
}

/* The counters begin at word `at`, and the loss is the last word of each. */
static void add_without_loss(struct buf *out, const struct perf_event_header *record, size_t at,
			     uint64_t format)
{
	const uint64_t *words = (const uint64_t *)record;
	size_t total = record->size / 8, done = 1;
	size_t step = 2 + !!(format & PERF_FORMAT_ID);
	bool group = format & PERF_FORMAT_GROUP;
	uint64_t count = group && at < total ? words[at] : 1;

	at += group + !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
	      !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	if (at > total || count > (total - at) / step)
		count = 0; /* it is malformed either way */

	struct perf_event_header header = { record->type, record->misc,
					    (uint16_t)(record->size - 8 * count) };

	buf_add(out, &header, sizeof(header));
	for (; count; count--, done = at) {
		at += step;
		buf_add(out, words + done, 8 * (at - 1 - done));
	}
	buf_add(out, words + done, 8 * (total - done));
}

void portable_add_records(struct buf *out, const struct schema *schema, const void *data,
			  size_t size)
{
	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(schema, record);
		bool sample = record->type == PERF_RECORD_SAMPLE;

		if (event && samples_hold_loss(event) &&
		    (sample || record->type == PERF_RECORD_READ))
			add_without_loss(out, record, sample ? event->fixed_size / 8 : 2,
					 event->attr.perf.read_format);
		else
			buf_add(out, record, record->size);
	}
}
