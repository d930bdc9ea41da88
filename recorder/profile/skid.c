#include "recorder/profile/skid.h"

#include <string.h>

struct calls {
	const struct labels *labels;
	struct hashmap seen; /* a set */
};

static uint32_t function_at(const struct calls *calls, const struct stack *stack, size_t index)
{
	return label_at(calls->labels, stack->frames[index])->function;
}

static uint64_t call_key(const struct calls *calls, const struct stack *stack, size_t caller,
			 size_t callee)
{
	return (uint64_t)function_at(calls, stack, caller) << 32 |
	       function_at(calls, stack, callee);
}

/* The frames before `first` are not taken for callees. */
static int add_calls(struct calls *calls, const struct profile_event *event, size_t first)
{
	stacks_for_each(stack, event)
		for (size_t i = first; i + 1 < stack->depth; i++)
			TRY(hashmap_put(&calls->seen, call_key(calls, stack, i + 1, i), calls));
	return 0;
}

static size_t find_caller(const struct calls *calls, const struct stack *stack)
{
	for (size_t i = 1; i < stack->depth; i++) {
		if (function_at(calls, stack, i) == function_at(calls, stack, 0))
			return i + 1;
		if (hashmap_get(&calls->seen, call_key(calls, stack, i, 0)))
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

int skid_mend(const struct labels *labels, struct profile_event *event,
	      const struct profile_event *skidded)
{
	if (!skidded->stacks.count)
		return 0;

	struct calls calls = { labels };
	int rc = add_calls(&calls, event, 0) ?: add_calls(&calls, skidded, 1) ?: profile_copy(event, skidded, mend, &calls);

	hashmap_done(&calls.seen);
	return rc;
}
