#include "writer/sample_order.h"

struct ordered_sample {
	const uint64_t *start, *tail, *end; /* the tail follows the fixed fields */
	uint64_t group, ip; /* the group is the pid, and the sizes of the two parts */
};

static int compare_samples(const void *left, const void *right)
{
	const struct ordered_sample *a = left, *b = right;
	const uint64_t *in_a = a->end, *in_b = b->end;

	if (a->group != b->group)
		return a->group < b->group ? -1 : 1;
	while (in_a > a->tail && in_b > b->tail)
		if (*--in_a != *--in_b)
			return *in_a < *in_b ? -1 : 1;
	if (a->ip != b->ip)
		return a->ip < b->ip ? -1 : 1;
	return (a->start > b->start) - (a->start < b->start);
}

/* Returns false if the records must stay as they are. */
static bool set_samples_apart(struct sample_order *order, const struct schema *schema, size_t size)
{
	record_for_each(record, order->held.data, size) {
		const struct schema_event *event = record_event(schema, record);
		const uint64_t *words = (const uint64_t *)record;
		uint64_t time = record_time(event, record);

		if (!time || time == UINT64_MAX || hashmap_get(&order->times, time))
			return false;
		order->sorted.failed |= hashmap_put(&order->times, time, order) < 0;
		if (record->type != PERF_RECORD_SAMPLE)
			buf_add(&order->sorted, record, record->size);
		else
			buf_add(&order->samples,
				&(struct ordered_sample){
					words, words + event->fixed_size / 8,
					words + record->size / 8,
					(uint64_t)record_origin(event, record).pid << 32 |
						(uint64_t)event->fixed_size << 16 | record->size,
					words[event->ip_at / 8] },
				sizeof(struct ordered_sample));
	}
	return true;
}

const void *sample_order_take(struct sample_order *order, const struct schema *schema)
{
	size_t size = order->held.size;

	order->held.size = 0;
	if (order->held.failed)
		return NULL;
	buf_clear(&order->sorted);
	buf_clear(&order->samples);
	hashmap_clear(&order->times);
	if (!set_samples_apart(order, schema, size) || !order->samples.size)
		return order->samples.failed ? NULL : order->held.data;

	struct ordered_sample *samples = (void *)order->samples.data;
	size_t count = order->samples.size / sizeof(*samples);

	qsort(samples, count, sizeof(*samples), compare_samples);
	for (size_t i = 0; i < count; i++)
		buf_add(&order->sorted, samples[i].start,
			8 * (size_t)(samples[i].end - samples[i].start));
	return order->sorted.failed || order->samples.failed ? NULL : order->sorted.data;
}

void sample_order_done(struct sample_order *order)
{
	buf_done(&order->held);
	buf_done(&order->sorted);
	buf_done(&order->samples);
	hashmap_done(&order->times);
}
