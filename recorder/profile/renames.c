#include "recorder/profile/renames.h"

int renames_note(struct renames *renames, uint64_t thread, uint32_t label)
{
	uint32_t *last = hashmap_get_or_add(&renames->by_thread, thread, sizeof(*last));

	if (!last)
		return -ENOMEM;
	*last = label;
	return hashmap_put(&renames->by_label, label, last);
}

static uint32_t last_label(const struct renames *renames, uint32_t label)
{
	const uint32_t *last = hashmap_get(&renames->by_label, label);

	return last ? *last : label;
}

static bool regroup(void *renames, const struct stack *stack, struct stack *ret)
{
	ret->group = last_label(renames, stack->group);
	return true;
}

int renames_apply(struct renames *renames, struct profile *profile)
{
	for (size_t i = 0; renames->by_label.count && i < profile->event_count; i++) {
		struct sample_history *history = &profile->events[i]->history;

		for (size_t at = 0; at < history->count; at++)
			history->items[at].thread = last_label(renames, history->items[at].thread);
		TRY(profile_rewrite(profile->events[i], regroup, renames));
	}
	return 0;
}

void renames_done(struct renames *renames)
{
	hashmap_done(&renames->by_label);
	hashmap_done_with_values(&renames->by_thread);
}
