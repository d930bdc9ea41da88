#include "writer/delivery.h"

#include <string.h>

struct delivery_mark {
	uint64_t end;
	struct tally_row samples;
	uint64_t by_event[];
};

static struct delivery_mark *mark_at(const struct delivery *delivery, size_t index)
{
	return (struct delivery_mark *)(delivery->marks.data + index * delivery->mark_size);
}

static void forget_older(struct delivery *delivery, uint64_t delivered)
{
	size_t count = 0;

	while (count + 1 < delivery->placed && mark_at(delivery, count + 1)->end <= delivered)
		count++;
	if (count)
		buf_consume(&delivery->marks, count * delivery->mark_size);
	delivery->placed -= count;
}

void delivery_add_mark(struct delivery *delivery, const struct tally *tally, uint64_t delivered)
{
	struct delivery_mark mark = { .samples = tally->types[PERF_RECORD_SAMPLE] };

	forget_older(delivery, delivered);
	delivery->mark_size = sizeof(mark) + tally->event_count * sizeof(uint64_t);
	buf_add(&delivery->marks, &mark, sizeof(mark));
	buf_add(&delivery->marks, tally->samples, delivery->mark_size - sizeof(mark));
}

void delivery_place_mark(struct delivery *delivery, uint64_t size)
{
	if (!delivery->marks.failed)
		mark_at(delivery, delivery->placed++)->end = size;
}

void delivery_cut_tally(struct delivery *delivery, struct tally *tally, uint64_t delivered)
{
	forget_older(delivery, delivered);

	const struct delivery_mark *mark = delivery->placed ? mark_at(delivery, 0) : NULL;
	bool arrived = mark && mark->end <= delivered;

	tally->types[PERF_RECORD_SAMPLE] = arrived ? mark->samples : (struct tally_row){ 0 };
	for (size_t i = 0; i < tally->event_count; i++)
		tally->samples[i] = arrived ? mark->by_event[i] : 0;
}
