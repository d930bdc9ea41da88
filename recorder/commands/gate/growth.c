#include "recorder/commands/gate/growth.h"

#include <string.h>

#include "recorder/profile/match.h"
#include "recorder/profile/places.h"

bool path_is_of_system(const char *path)
{
	static const char *const system[] = { "/usr/lib/",     "/usr/lib64/", "/lib/",
					      "/lib64/",       "[vdso]",      "/usr/include/",
					      "/rustc/",       "/rust/deps/", "/usr/local/go/",
					      "/usr/share/go-" };

	for (size_t i = 0; i < ARRAY_SIZE(system); i++)
		if (!strncmp(path, system[i], strlen(system[i])))
			return true;
	return false;
}

static bool is_own(const struct label *label)
{
	return *label->detail && !path_is_of_system(label->detail) && !strstr(label->name, "@plt");
}

/* The innermost frame of the program itself, or else of user code. */
static const struct label *find_payer(const struct labels *labels, const struct stack *stack)
{
	const struct label *first = NULL;

	for (size_t i = 0; i < stack->depth; i++) {
		const struct label *label = label_at(labels, stack->frames[i]);

		if (label->kernel)
			continue;
		if (is_own(label))
			return label;
		if (!first && *label->detail)
			first = label;
	}
	return first ?: label_at(labels, stack->frames[0]);
}

/* The innermost function of the program's own that is inlined there, or else the payer. */
static const struct label *find_source_payer(const struct labels *labels, const struct label *payer)
{
	const struct code_place *place = is_own(payer) ? place_of(payer) : NULL;

	for (const struct place_line *line = place ? place->line : NULL; line && line->caller;
	     line = line->caller)
		if (!path_is_of_system(line->file))
			return label_at(labels, line->inlined);
	return payer;
}

static bool has_own_lines(const struct labels *labels, const struct profile_event *event)
{
	stacks_for_each(stack, event) {
		const struct label *payer = find_payer(labels, stack);

		if (is_own(payer) && place_of(payer) && *place_of(payer)->line->file)
			return true;
	}
	return false;
}

struct cost {
	const char *name;
	uint64_t weight;
};

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct cost *)left)->name, ((const struct cost *)right)->name);
}

static json_t *sum_costs(const struct labels *labels, const struct profile_event *event,
			 bool by_source)
{
	AUTO_FREE struct cost *costs = calloc(labels->count + 1, sizeof(*costs));
	size_t count = 0;

	if (!costs)
		return NULL;
	stacks_for_each(stack, event) {
		const struct label *payer = find_payer(labels, stack);

		costs[(by_source ? find_source_payer(labels, payer) : payer)->title].weight +=
			stack->weight;
	}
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

int growth_costs(const struct labels *labels, const struct profile_event *event,
		 struct function_costs *ret)
{
	bool has_lines = has_own_lines(labels, event);

	*ret = (struct function_costs){ sum_costs(labels, event, false),
					has_lines ? sum_costs(labels, event, true) : NULL };
	return !ret->by_symbol || (has_lines && !ret->by_source) ? -ENOMEM : 0;
}

struct function_costs function_costs_share(const struct function_costs *costs)
{
	return (struct function_costs){ json_incref(costs->by_symbol),
					json_incref(costs->by_source) };
}

void function_costs_done(struct function_costs *costs)
{
	json_decref(costs->by_symbol);
	json_decref(costs->by_source);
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

int growth_rank(struct growth *growth, const struct function_costs *base)
{
	AUTO(match_done) struct matcher match = { &growth->names };
	bool by_source = growth->costs.by_source && (base->by_source || !base->by_symbol);
	const json_t *now = by_source ? growth->costs.by_source : growth->costs.by_symbol;
	const json_t *before = by_source ? base->by_source : base->by_symbol;

	TRY(add_names(&match, MATCH_NOW, now));
	TRY(add_names(&match, MATCH_BASE, before));
	TRY(match_finish(&match));

	AUTO_FREE struct grown *sums = calloc(growth->names.count + 1, sizeof(*sums));

	if (!sums)
		return -ENOMEM;
	add_costs(sums, &match, MATCH_NOW, now);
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
	function_costs_done(&growth->costs);
	labels_done(&growth->names);
	free(growth);
}
