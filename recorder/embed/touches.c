#include "recorder/embed/touches.h"

#define TOUCHES_MAX 32768

static int note_place(struct touches *touches, size_t index)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds a number */
	return hashmap_put(&touches->places, touches->items[index].position, (void *)(index + 1));
}

bool touches_add(struct touches *touches, const struct touch *touch)
{
	size_t place = (size_t)hashmap_get(&touches->places, touch->position);

	if (place) {
		struct touch *known = &touches->items[place - 1];

		*known = (struct touch){ touch->position, MIN(known->first, touch->first),
					 MAX(known->last, touch->last),
					 known->is_return || touch->is_return, touch->inherited };
		return true;
	}
	if (touches->count == TOUCHES_MAX ||
	    ARRAY_RESERVE(touches->items, touches->capacity, touches->count + 1) < 0)
		return false;
	touches->items[touches->count] = *touch;
	if (note_place(touches, touches->count) < 0)
		return false;
	touches->count++;
	return true;
}

void touches_filter(struct touches *touches, bool (*keep)(void *context, struct touch *touch),
		    void *context)
{
	size_t kept = 0;

	for (size_t i = 0; i < touches->count; i++) {
		if (!keep(context, &touches->items[i])) {
			hashmap_remove(&touches->places, touches->items[i].position);
			continue;
		}
		touches->items[kept] = touches->items[i];
		if (kept++ != i && note_place(touches, kept - 1) < 0)
			hashmap_remove(&touches->places, touches->items[--kept].position);
	}
	touches->count = kept;
}

static bool is_recent(void *before, struct touch *touch)
{
	return touch->last >= *(const uint64_t *)before;
}

void touches_forget(struct touches *touches, uint64_t before)
{
	touches_filter(touches, is_recent, &before);
	if (!touches->count)
		touches_done(touches);
}

void touches_done(struct touches *touches)
{
	free(touches->items);
	hashmap_done(&touches->places);
	*touches = (struct touches){ 0 };
}
