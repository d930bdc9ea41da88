#include "recorder/commands/gate/growth.h"

#include <string.h>

#include "recorder/profile/match.h"

static bool is_own(const struct label *label)
{
	static const char *const system[] = { "/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/",
					      "[vdso]" };

	for (size_t i = 0; i < ARRAY_SIZE(system); i++)
		if (!strncmp(label->detail, system[i], strlen(system[i])))
			return false;
	return *label->detail && !strstr(label->name, "@plt");
}

/* The innermost frame of the program itself, or else of user code. */
static uint32_t find_payer(const struct labels *labels, const struct stack *stack)
{
	const struct label *first = NULL;

	for (size_t i = 0; i < stack->depth; i++) {
		const struct label *label = label_at(labels, stack->frames[i]);

		if (label->kernel)
			continue;
		if (is_own(label))
			return label->title;
		if (!first && *label->detail)
			first = label;
	}
	return (first ?: label_at(labels, stack->frames[0]))->title;
}

struct cost {
	const char *name;
	uint64_t weight;
};

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct cost *)left)->name, ((const struct cost *)right)->name);
}

json_t *growth_costs(const struct labels *labels, const struct profile_event *event)
{
	AUTO_FREE struct cost *costs = calloc(labels->count + 1, sizeof(*costs));
	size_t count = 0;

	if (!costs)
		return NULL;
	stacks_for_each(stack, event)
		costs[find_payer(labels, stack)].weight += stack->weight;
	for (size_t i = 0; i < labels->count; i++)
		if (costs[i].weight)
			costs[count++] = (struct cost){ labels->items[i]->name, costs[i].weight };
	/* So that saving a baseline again changes few lines. */
	qsort(costs, count, sizeof(*costs), compare_names);

	json_t *object = json_object();

	for (size_t i = 0; i < count; i++) {
		json_auto_t *key = json_text(costs[i].name);

		json_set(&object, json_string_value(key), json_count(costs[i].weight));
	}
	return object;
}

bool growth_costs_are_sound(json_t *costs)
{
	const char *name;
	json_t *weight;

	json_object_foreach(costs, name, weight) {
		if (!json_is_number(weight) || json_number_value(weight) < 0)
			return false;
	}
	return json_is_object(costs);
}

static double rise(struct grown function)
{
	return function.now - function.before;
}

/* Whatever is pushed out of a place goes on to the next. Empty places have 0. */
static void rank(struct growth *growth, struct grown next)
{
	for (size_t i = 0; i < GROWN_MOST; i++) {
		struct grown holder = growth->functions[i];

		if (rise(next) <= rise(holder))
			continue;
		growth->functions[i] = next;
		growth->count = MAX(growth->count, i + 1);
		next = holder;
	}
}

static int add_names(struct matcher *match, enum match_side side, const json_t *costs)
{
	const char *name;
	json_t *weight;

	json_object_foreach((json_t *)costs, name, weight) {
		uint32_t label = labels_add(match->labels, (struct label){ name });

		TRY(match->labels->failed ? -ENOMEM : match_add(match, side, label));
	}
	return 0;
}

/* `sums` is by label. */
static void add_costs(struct grown *sums, const struct matcher *match, enum match_side side,
		      const json_t *costs)
{
	const char *name;
	json_t *weight;

	json_object_foreach((json_t *)costs, name, weight) {
		const struct label *function =
			match_find(match, side, labels_add(match->labels, (struct label){ name }));
		struct grown *sum = &sums[function->id];

		sum->name = function->name;
		*(side == MATCH_BASE ? &sum->before : &sum->now) += json_number_value(weight);
	}
}

int growth_rank(struct growth *growth, const json_t *before)
{
	AUTO(match_done) struct matcher match = { &growth->names };

	TRY(add_names(&match, MATCH_NOW, growth->costs));
	TRY(add_names(&match, MATCH_BASE, before));
	TRY(match_finish(&match));

	AUTO_FREE struct grown *sums = calloc(growth->names.count + 1, sizeof(*sums));

	if (!sums)
		return -ENOMEM;
	add_costs(sums, &match, MATCH_NOW, growth->costs);
	add_costs(sums, &match, MATCH_BASE, before);
	growth->compared = before;
	for (size_t i = 0; i < growth->names.count; i++)
		rank(growth, sums[i]);
	return 0;
}

void growth_free(struct growth *growth)
{
	if (!growth)
		return;
	free(growth->event);
	free(growth->capture);
	free(growth->flame_graph);
	json_decref(growth->costs);
	labels_done(&growth->names);
	free(growth);
}
