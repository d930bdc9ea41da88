/* Making a profile small enough for a store. The lightest stacks are merged, never dropped, so the
 * total stays right. */
#include <string.h>

#include "recorder/profile/places.h"
#include "recorder/profile/view.h"

/* What is left of a stack that is merged. */
enum remnant {
	REMNANT_LEAF, /* with its labels, so that Self stays right too */
	REMNANT_LABELS,
	REMNANT_TAGS,   /* all labels but comm */
	REMNANT_WEIGHT, /* and the state */
};

struct fitting {
	const struct profile *profile;
	const struct profile_event *event;
	const struct stack **stacks; /* the heaviest first */
	struct stack *short_stack;
	uint32_t merged; /* the label of what stands for lost frames */
	enum remnant remnant;
	struct buf *out;
};

static int by_falling_weight(const void *left, const void *right)
{
	const struct stack *a = *(const struct stack *const *)left;
	const struct stack *b = *(const struct stack *const *)right;

	return (a->weight < b->weight) - (a->weight > b->weight);
}

static const struct stack *shorten(const struct fitting *fitting, const struct stack *stack)
{
	struct stack *result = fitting->short_stack;

	*result = *stack;
	result->group = result->depth = 0;
	if (fitting->remnant == REMNANT_LEAF)
		result->frames[result->depth++] = stack->frames[0];
	result->frames[result->depth++] = fitting->merged;
	if (fitting->remnant >= REMNANT_TAGS)
		result->comm = fitting->merged;
	if (fitting->remnant == REMNANT_WEIGHT)
		result->tags = 0;
	return result;
}

/* Encodes the profile with only its first `whole` stacks whole, and returns whether that fits. */
static bool fits(struct fitting *fitting, size_t whole, struct pprof_limits limits)
{
	AUTO(profile_event_done) struct profile_event smaller = profile_event_like(fitting->event);
	struct buf *out = fitting->out;
	bool failed = out->failed;

	for (size_t i = 0; i < fitting->event->stacks.count && !failed; i++)
		failed = profile_count(&smaller, i < whole ? fitting->stacks[i]
							   : shorten(fitting, fitting->stacks[i])) <
			 0;
	buf_clear(out);
	out->failed |= failed;
	if (failed || smaller.stacks.count > limits.samples)
		return false;
	pprof_encode(fitting->profile, &smaller, out);
	return out->size <= limits.size;
}

static size_t count_whole(struct fitting *fitting, struct pprof_limits limits)
{
	struct pprof_limits half = { limits.samples / 2, limits.size / 2 };
	size_t low = 0, high = MIN(fitting->event->stacks.count, limits.samples);

	/* What is merged may take up to half of the room. */
	while (fitting->remnant < REMNANT_WEIGHT && !fits(fitting, 0, half))
		fitting->remnant++;
	while (low < high) {
		size_t middle = high - (high - low) / 2;

		if (fits(fitting, middle, limits))
			low = middle;
		else
			high = middle - 1;
	}
	return low;
}

static bool fits_whole(const struct profile *profile, const struct profile_event *event,
		       struct pprof_limits limits, struct buf *out)
{
	out->size = 0;
	if (event->stacks.count > limits.samples)
		return false;
	pprof_encode(profile, event, out);
	return out->size <= limits.size;
}

static struct pprof_merge merge_lightest(const struct profile *profile,
					 const struct profile_event *event,
					 struct pprof_limits limits, struct buf *out)
{
	static const char *const losses[] = { "their callers", "their frames",
					      "their frames and comm", "their frames and labels" };
	size_t count = 0;

	if (fits_whole(profile, event, limits, out))
		return (struct pprof_merge){ 0 };

	AUTO_FREE const struct stack **stacks = calloc(event->stacks.count + 1, sizeof(void *));
	AUTO_FREE struct stack *short_stack = stack_new();
	struct fitting fitting = { profile,
				   event,
				   stacks,
				   short_stack,
				   labels_add(profile->labels, (struct label){ "[merged]" }),
				   .out = out };
	struct pprof_merge merge = { 0 };

	out->failed |= !stacks || !short_stack || profile->labels->failed;
	if (!stacks || out->failed)
		return merge;
	stacks_for_each(stack, event)
		stacks[count++] = stack;
	qsort((void *)stacks, count, sizeof(void *), by_falling_weight);

	size_t whole = count_whole(&fitting, limits);

	fits(&fitting, whole, limits);
	for (size_t i = whole; i < count; i++)
		merge.weight += stacks[i]->weight;
	merge.stacks = count - whole;
	merge.loss = losses[fitting.remnant];
	return merge;
}

static bool has_places(const struct labels *labels, const struct profile_event *event)
{
	stacks_for_each(stack, event)
		for (size_t i = 0; i < stack->depth; i++)
			if (place_of(label_at(labels, stack->frames[i])))
				return true;
	return false;
}

/* Addresses make many stacks of one, and are worth less than its callers. */
struct pprof_merge pprof_encode_within(const struct profile *profile,
				       const struct profile_event *event,
				       struct pprof_limits limits, struct buf *out)
{
	AUTO(profile_event_done) struct profile_event named = { 0 };

	if (!has_places(profile->labels, event))
		return merge_lightest(profile, event, limits, out);
	if (fits_whole(profile, event, limits, out))
		return (struct pprof_merge){ 0 };
	out->failed |= event_in_form(profile->labels, event, FORM_INLINED, &named) < 0;

	struct pprof_merge merge = out->failed ? (struct pprof_merge){ 0 }
					       : merge_lightest(profile, &named, limits, out);

	merge.lost_places = true;
	return merge;
}
