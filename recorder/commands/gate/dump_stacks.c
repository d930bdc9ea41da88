#include "recorder/commands/gate/dump_stacks.h"

#include <string.h>

#include "recorder/commands/gate/growth.h"

void dump_stacks_done(struct dump_stacks *stacks)
{
	labels_done(&stacks->names);
	hashmap_done(&stacks->functions);
	profile_event_done(&stacks->by_name);
	free(stacks->context);
	free(stacks->object);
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

static int begin_context(struct dump_stacks *stacks, const struct dump_cost *cost)
{
	struct labels *labels = stacks->places->labels;
	AUTO_FREE char *copy = strdup(cost->context);
	struct stack *stack = stacks->stack = stacks->stack ?: stack_new();

	if (!stacks->object || strcmp(stacks->object, cost->object) != 0)
		stacks->image = *cost->object == '/' && !path_is_of_system(cost->object)
					? places_image_at(stacks->places, cost->object)
					: NULL;
	free(stacks->context);
	free(stacks->object);
	stacks->context = strdup(cost->context);
	stacks->object = strdup(cost->object);
	if (!copy || !stack || !stacks->context || !stacks->object)
		return -ENOMEM;
	stack->depth = 0;
	for (char *rest = copy, *name;
	     stack->depth < STACK_DEPTH_MAX && (name = dump_next_function(&rest));) {
		name[strcspn(name, "@")] = '\0'; /* a library's version */
		stack->frames[stack->depth++] = labels_add(&stacks->names, (struct label){ name });
	}
	stacks->leaf = make_label(labels, copy, cost->object);
	if (stacks->names.failed || labels->failed)
		return -ENOMEM;
	return hashmap_put(&stacks->functions, stack->frames[0], labels->items[stacks->leaf]);
}

int dump_stacks_add(struct dump_stacks *stacks, const struct dump_cost *cost)
{
	if (!stacks->context || strcmp(stacks->context, cost->context) != 0 ||
	    strcmp(stacks->object, cost->object) != 0)
		TRY(begin_context(stacks, cost));

	struct sample_history *history = &stacks->by_name.history;
	uint32_t leaf = stacks->image ? places_add_address(stacks->places, stacks->image,
							   cost->address, stacks->leaf)
				      : stacks->leaf;

	stacks->stack->weight = cost->instructions;
	TRY(profile_count_at(&stacks->by_name, stacks->stack, 0, leaf));

	struct timed_sample *last = &history->items[history->count - 1];

	if (history->count > 1 && last[-1].stack == last->stack && last[-1].thread == leaf) {
		last[-1].weight += last->weight;
		history->count--;
	}
	return stacks->places->failed ? -ENOMEM : 0;
}

/* Nothing shows an address, so those in one inlined call share the place of the first. */
static uint32_t first_alike(struct labels *labels, struct hashmap *firsts, uint32_t id)
{
	const struct code_place *place = place_of(label_at(labels, id));

	if (!place)
		return id;

	uint64_t key = hash_mix(hash_mix((uintptr_t)place->line->caller) + place->label.function) +
		       (uintptr_t)place->line->file;
	const struct label *first = hashmap_get(firsts, key);

	labels->failed |= !first && hashmap_put(firsts, key, labels->items[id]) < 0;
	return first ? first->id : id;
}

int dump_stacks_finish(struct dump_stacks *stacks, struct profile_event *ret)
{
	AUTO(hashmap_done) struct hashmap firsts = { 0 };
	struct labels *labels = stacks->places->labels;
	uint32_t root = labels_add(labels, (struct label){ "command" });
	struct stack *whole = stacks->stack;

	for (size_t at = 0; at < stacks->by_name.history.count; at++) {
		const struct timed_sample *cost = &stacks->by_name.history.items[at];

		*whole = (struct stack){ cost->weight, 1, root };
		whole->frames[whole->depth++] = first_alike(labels, &firsts, cost->thread);
		for (size_t i = 1; i < cost->stack->depth; i++) {
			uint32_t name = cost->stack->frames[i];
			const struct label *known = hashmap_get(&stacks->functions, name);

			whole->frames[whole->depth++] =
				known ? known->id
				      : make_label(labels, label_at(&stacks->names, name)->name,
						   "");
		}
		TRY(profile_count(ret, whole));
	}
	return labels->failed ? -ENOMEM : 0;
}
