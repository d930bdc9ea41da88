#include "recorder/profile/skid.h"

#include <string.h>

static uint64_t call_key(uint32_t caller, uint32_t callee)
{
	return (uint64_t)caller << 32 | callee;
}

/* `calls` is a set. The frames before `first` are not taken for callees. */
static int add_calls(struct hashmap *calls, const struct profile_event *event, size_t first)
{
	stacks_for_each(stack, event)
		for (size_t i = first; i + 1 < stack->depth; i++)
			TRY(hashmap_put(calls, call_key(stack->frames[i + 1], stack->frames[i]),
					calls));
	return 0;
}

static size_t find_caller(const struct hashmap *calls, const struct stack *stack)
{
	for (size_t i = 1; i < stack->depth; i++) {
		if (stack->frames[i] == stack->frames[0])
			return i + 1;
		if (hashmap_get(calls, call_key(stack->frames[i], stack->frames[0])))
			return i;
	}
	return 2;
}

static bool mend(void *calls, const struct stack *stack, struct stack *ret)
{
	size_t caller = find_caller(calls, stack), kept = stack->depth - caller;

	ret->depth = (uint32_t)(1 + kept);
	memcpy(ret->frames + 1, stack->frames + caller, kept * sizeof(uint32_t));
	return true;
}

int skid_mend(struct profile_event *event, const struct profile_event *skidded)
{
	if (!skidded->stacks.count)
		return 0;

	AUTO(hashmap_done) struct hashmap calls = { 0 };

	TRY(add_calls(&calls, event, 0));
	TRY(add_calls(&calls, skidded, 1));
	return profile_copy(event, skidded, mend, &calls);
}
