#include "recorder/profile/tree.h"

#include <math.h>

static void add_totals(struct weights *sum, const struct weights *part)
{
	sum->total += part->total;
	for (enum task_state state = 0; state < STATE_COUNT; state++)
		sum->states[state] += part->states[state];
}

static bool is_heavy(const struct tree *tree, uint64_t weight, const struct profile_event *event)
{
	return percent_of((double)weight, event->weight) / 100 >= tree->least;
}

/* No more paths go through the node. Returns its parent. If it is light then so were its children,
 * which leaves it the last. */
static uint32_t close_node(struct tree *tree, const struct event_pair *pair, uint32_t index)
{
	const struct node *node = &tree->nodes[index];
	struct node *parent = &tree->nodes[node->parent];
	bool counts_base = tree->keeps_gone && pair->base;

	add_totals(&parent->now, &node->now);
	add_totals(&parent->base, &node->base);
	tree->largest_change =
		MAX(tree->largest_change, fabs(pair_change(pair, node->base.self, node->now.self)));
	if (!is_heavy(tree, node->now.total, pair->now) &&
	    !(counts_base && is_heavy(tree, node->base.total, pair->base))) {
		tree->omitted += node->now.total || counts_base;
		tree->count--;
	}
	return node->parent;
}

int tree_make(struct tree *tree, const struct event_pair *pair, struct path_shape shape)
{
	AUTO(paths_done) struct paths paths = { 0 };
	uint32_t open = 0;

	TRY(paths_make(&paths, pair, shape));
	TRY(ARRAY_RESERVE(tree->nodes, tree->capacity, 1));
	tree->count = 1;
	for (const struct path *path = paths.items; path < paths.items + paths.count; path++) {
		uint32_t length = path_length(&paths, path);

		while (tree->nodes[open].depth > path->shared)
			open = close_node(tree, pair, open);
		TRY(ARRAY_RESERVE(tree->nodes, tree->capacity, tree->count + length));
		for (uint32_t step = path->shared; step < length; step++) {
			const struct weights *before = &tree->nodes[open].now;

			tree->nodes[tree->count] = (struct node){
				paths.titles[path_rank(&paths, path, step)],
				label_at(pair->labels, path_label(&paths, path, step)),
				.offset = before->total - before->self,
				.parent = open,
				.depth = step + 1,
			};
			open = (uint32_t)tree->count++;
		}

		struct node *leaf = &tree->nodes[open];
		struct weights *weights = path->side == MATCH_BASE ? &leaf->base : &leaf->now;

		weights->self += path->stack->weight;
		weights_add_total(weights, path->stack);
	}
	while (open)
		open = close_node(tree, pair, open);
	return 0;
}

void tree_done(struct tree *tree)
{
	free(tree->nodes);
}
