#include "recorder/commands/gate/dump_stacks.h"

#include <string.h>

#include "recorder/commands/gate/dump_file.h"

void dump_stacks_done(struct dump_stacks *stacks)
{
	labels_done(&stacks->names);
	hashmap_done(&stacks->functions);
	profile_event_done(&stacks->by_name);
	free(stacks->stack);
}

/* Code with no symbol is named by its address, which means nothing in another build. */
static uint32_t make_label(struct labels *labels, const char *name, const char *object)
{
	if (!strcmp(object, "???"))
		object = "";
	if (!strncmp(name, "0x", 2))
		return labels_add(labels, (struct label){ UNKNOWN_NAME, object, UNKNOWN_STRIPPED });
	return labels_add(labels, (struct label){ name, object });
}

int dump_stacks_add(struct dump_stacks *stacks, const char *context, const char *object,
		    uint64_t instructions)
{
	AUTO_FREE char *copy = strdup(context);
	struct stack *stack = stacks->stack = stacks->stack ?: stack_new();

	if (!copy || !stack)
		return -ENOMEM;
	*stack = (struct stack){ .weight = instructions, .samples = 1 };
	for (char *rest = copy, *name;
	     stack->depth < STACK_DEPTH_MAX && (name = dump_next_function(&rest));) {
		name[strcspn(name, "@")] = '\0'; /* a library's version */
		stack->frames[stack->depth++] = labels_add(&stacks->names, (struct label){ name });
	}

	uint32_t leaf = make_label(stacks->labels, copy, object);

	if (stacks->names.failed || stacks->labels->failed)
		return -ENOMEM;
	TRY(hashmap_put(&stacks->functions, stack->frames[0], stacks->labels->items[leaf]));
	return profile_count(&stacks->by_name, stack);
}

int dump_stacks_finish(struct dump_stacks *stacks, struct profile_event *ret)
{
	uint32_t root = labels_add(stacks->labels, (struct label){ "command" });
	struct stack *whole = stacks->stack;

	stacks_for_each(stack, &stacks->by_name) {
		*whole = (struct stack){ stack->weight, stack->samples, root };
		for (size_t i = 0; i < stack->depth; i++) {
			const struct label *known =
				hashmap_get(&stacks->functions, stack->frames[i]);
			const char *name = label_at(&stacks->names, stack->frames[i])->name;

			whole->frames[whole->depth++] =
				known ? known->id : make_label(stacks->labels, name, "");
		}
		TRY(profile_count(ret, whole));
	}
	return stacks->labels->failed ? -ENOMEM : 0;
}
