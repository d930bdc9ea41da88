#include "recorder/profile/slices.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recorder/profile/window.h"

#define SCREENFUL 50

uint64_t slice_count(const struct profile *profile, uint64_t width)
{
	return profile->history_to ? profile->history_to / width - profile->history_from / width + 1
				   : 0;
}

uint64_t slice_width(const struct profile *profile, uint64_t wanted)
{
	/* From 1 ms to 1 s, 1 minute, 1 hour and 1 day. */
	static const uint8_t steps[] = { 5, 2, 5, 2, 5, 2, 5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 4 };
	uint64_t width = wanted ?: NS_PER_MS;

	for (size_t i = 0; !wanted && slice_count(profile, width) > SCREENFUL; i++)
		width *= i < ARRAY_SIZE(steps) ? steps[i] : 2;
	return width;
}

static int by_time_and_stack(const void *left, const void *right)
{
	const struct timed_sample *a = left, *b = right;

	return COMPARE(a->time, b->time) ?: COMPARE((uintptr_t)a->stack, (uintptr_t)b->stack);
}

void history_thin(struct sample_history *history, uint64_t width)
{
	struct timed_sample *items = history->items;
	size_t kept = 0;

	for (size_t i = 0; i < history->count; i++)
		items[i].time -= items[i].time % width;
	qsort(items, history->count, sizeof(*items), by_time_and_stack);
	for (size_t i = 0; i < history->count; i++) {
		if (kept && !by_time_and_stack(&items[kept - 1], &items[i]))
			items[kept - 1].weight += items[i].weight;
		else
			items[kept++] = items[i];
	}
	history->count = kept;
}

/* Takes the samples from `*at` on that are in the slice. */
static int fill(struct slice *slice, const struct view *view, const struct sample_history *history,
		size_t *at, struct stack *spare)
{
	AUTO(profile_event_done) struct profile_event part = { 0 };
	AUTO(rows_done) struct rows rows = { 0 };

	for (; *at < history->count && history->items[*at].time == slice->from; ++*at) {
		stack_copy(spare, history->items[*at].stack);
		spare->weight = history->items[*at].weight;
		TRY(profile_count(&part, spare));
	}
	slice->weight = part.weight;
	if (!part.weight)
		return 0;
	TRY(rows_make(&rows, &(struct event_pair){ view->profile->labels, &part }, view->by,
		      view->order));
	slice->top = rows.items[0];
	return 0;
}

int slices_make(struct slices *slices, const struct view *view, const struct profile_event *event)
{
	const struct profile *profile = view->profile;
	AUTO_FREE struct timed_sample *samples = history_copy(&event->history);
	AUTO_FREE struct stack *spare = stack_new();
	struct sample_history history = { samples, event->history.count };
	size_t count = history.count ? slice_count(profile, view->slice) : 0, at = 0;

	slices->items = calloc(count + 1, sizeof(*slices->items));
	if (!samples || !spare || !slices->items)
		return -ENOMEM;
	history_thin(&history, view->slice);
	for (; slices->count < count; slices->count++) {
		struct slice *slice = &slices->items[slices->count];

		slice->from = (profile->history_from / view->slice + slices->count) * view->slice;
		TRY(fill(slice, view, &history, &at, spare));
		slices->heaviest = MAX(slices->heaviest, slice->weight);
	}
	return 0;
}

void slices_done(struct slices *slices)
{
	free(slices->items);
}

/* With as many decimals as the width of a slice needs. */
static struct unit_text format_fraction(uint64_t ns, uint64_t width)
{
	struct unit_text result;
	size_t end = 10;

	(void)snprintf(result.text, sizeof(result.text), ".%09" PRIu64, ns % NS_PER_SEC);
	for (; end > 1 && width % 10 == 0; end--)
		width /= 10;
	result.text[end > 1 ? end : 0] = '\0';
	return result;
}

struct slice_text format_slice(const struct profile *profile, uint64_t from, uint64_t width)
{
	uint64_t to = profile->history_is_wall ? width : from + width;
	struct slice_text result;
	struct wall_text start = format_wall_time(from);
	int zone = (int)MAX(strlen(start.text), strlen("+0100")) - (int)strlen("+0100");

	if (profile->history_is_wall)
		(void)snprintf(result.text, sizeof(result.text), "%.*s%.10s%.5s,+%" PRIu64 "%.10ss",
			       zone, start.text, format_fraction(from, width).text,
			       start.text + zone, to / NS_PER_SEC, format_fraction(to, width).text);
	else
		(void)snprintf(result.text, sizeof(result.text),
			       "%" PRIu64 "%.10s,%" PRIu64 "%.10s", from / NS_PER_SEC,
			       format_fraction(from, width).text, to / NS_PER_SEC,
			       format_fraction(to, width).text);
	return result;
}
