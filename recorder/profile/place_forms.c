/* From stacks of places to what an output shows, and the advice to ask for more. */
#include <inttypes.h>
#include <string.h>

#include "common/notice.h"
#include "recorder/profile/places.h"
#include "recorder/profile/rows.h"

/* Nobody asked for the advice, so it may not cost much. */
#define SUGGESTION_LIMITS ((struct source_limits){ 2 * NS_PER_SEC, 128 * MIB })

struct forming {
	struct labels *labels;
	enum frame_form form;
	struct hashmap lines; /* the label of each that has been seen */
};

static uint32_t line_label(struct forming *forming, const struct code_place *place,
			   const struct place_line *line)
{
	struct labels *labels = forming->labels;
	const struct label *known = hashmap_get(&forming->lines, (uintptr_t)line);
	AUTO(buf_done) struct buf name = { 0 };

	if (known || !*line->file)
		return known ? known->id : place_function(place, line);
	buf_printf(&name, "%s:%" PRIu32, line->file, line->line);

	uint32_t id = labels_add(labels, (struct label){ buf_text(&name), place->label.detail });

	labels->failed |= name.failed || labels->failed ||
			  hashmap_put(&forming->lines, (uintptr_t)line, labels->items[id]) < 0;
	return id;
}

/* In a stack that would be too deep, it is inlined frames that are left out. */
static bool form_stack(void *context, const struct stack *stack, struct stack *ret)
{
	struct forming *forming = context;
	size_t room = STACK_DEPTH_MAX - stack->depth;

	ret->depth = 0;
	for (size_t i = 0; i < stack->depth; i++) {
		const struct label *label = label_at(forming->labels, stack->frames[i]);
		const struct code_place *place = place_of(label);

		if (!place || forming->form == FORM_FUNCTIONS) {
			ret->frames[ret->depth++] = label->function;
			continue;
		}
		for (const struct place_line *line = place->line; line; line = line->caller) {
			if (line->caller && !room)
				continue;
			room -= line->caller != NULL;
			ret->frames[ret->depth++] = forming->form == FORM_LINES
							    ? line_label(forming, place, line)
							    : place_function(place, line);
		}
	}
	return true;
}

int event_in_form(struct labels *labels, const struct profile_event *from, enum frame_form form,
		  struct profile_event *ret)
{
	struct forming forming = { labels, form };

	*ret = profile_event_like(from);

	int rc = profile_copy(ret, from, form_stack, &forming);

	hashmap_done(&forming.lines);
	ret->has_chains = from->has_chains;
	return labels->failed ? -ENOMEM : rc;
}

int profile_reform(struct profile *profile, enum frame_form form)
{
	struct forming forming = { profile->labels, form };
	int rc = 0;

	for (size_t i = 0; i < profile->event_count && rc == 0; i++)
		rc = profile_rewrite(profile->events[i], form_stack, &forming);
	hashmap_done(&forming.lines);
	return profile->labels->failed ? -ENOMEM : rc;
}

int profile_in_form(const struct places *places, const struct profile *from, enum frame_form form,
		    struct formed_profile *ret)
{
	*ret = (struct formed_profile){ *from };
	if (form == FORM_PLACES || places->use == PLACES_NONE || !places->by_offset.count)
		return 0;
	/* The pointers follow the events. */
	ret->events = calloc(from->event_count + 1, sizeof(*ret->events) + sizeof(void *));
	if (!ret->events)
		return -ENOMEM;
	ret->profile.events = (struct profile_event **)(ret->events + from->event_count);
	for (size_t i = 0; i < from->event_count; i++) {
		ret->profile.events[i] = &ret->events[i];
		TRY(event_in_form(from->labels, from->events[i], form, &ret->events[i]));
	}
	return 0;
}

void formed_profile_done(struct formed_profile *formed)
{
	for (size_t i = 0; formed->events && i < formed->profile.event_count; i++)
		profile_event_done(&formed->events[i]);
	free(formed->events);
}

/* An event's copies borrow its name. */
static uint64_t leaf_key(const struct profile_event *event, uint32_t leaf)
{
	return hash_mix((uintptr_t)event->name) + leaf;
}

int places_weigh(struct places *places, const struct profile_event *event, uint32_t leaf,
		 uint64_t weight)
{
	uint64_t *sum = hashmap_get_or_add(&places->leaves, leaf_key(event, leaf), sizeof(*sum));

	if (sum)
		*sum += weight;
	return sum ? 0 : -ENOMEM;
}

int places_suggest(struct places *places, const struct profile_event *event)
{
	struct labels *labels = places->labels;
	AUTO(rows_done) struct rows rows = { 0 };
	uint64_t all = 0, inlined = 0;
	struct error why = { 0 };

	if (!places->leaves.count)
		return 0;
	TRY(rows_make(&rows, &(struct event_pair){ labels, event }, BY_SYMBOL, ORDER_SELF));
	for (uint32_t id = 0; rows.count && id < labels->count; id++) {
		const struct code_place *place = place_of(label_at(labels, id));
		const uint64_t *weight = hashmap_get(&places->leaves, leaf_key(event, id));

		if (!weight || !place || place->label.function != rows.items[0].label->id)
			continue;
		if (places_read_image(places, place->image, SUGGESTION_LIMITS, &why) == -ENOMEM)
			return -ENOMEM;
		all += *weight;
		inlined += place->line->caller ? *weight : 0;
	}
	if (inlined > all / 2)
		notice("%.0f%% of the top row of %s is code that was inlined into it; --inline "
		       "names that",
		       percent_of((double)inlined, all), event->name);
	return 0;
}
