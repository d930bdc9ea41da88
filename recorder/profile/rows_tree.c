/* Callers and callees, as rows that each have a depth. */
#include "recorder/profile/rows.h"
#include "recorder/profile/tree.h"

#define LIGHTEST 1e-4 /* of the whole, unless all rows are wanted */

struct ranking {
	const struct tree *tree;
	const struct event_pair *pair;
};

/* Indexes of nodes, with 0 for none. */
struct links {
	uint32_t child, sibling;
};

static double size_of(const struct ranking *ranking, uint32_t index)
{
	const struct node *node = &ranking->tree->nodes[index];

	return MAX((double)node->now.total, ranking->pair->scale * (double)node->base.total);
}

/* A parent comes before its children. */
static int heaviest_first(const void *left, const void *right, void *ranking)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return COMPARE(size_of(ranking, b), size_of(ranking, a)) ?: COMPARE(a, b);
}

static uint32_t next_node(const struct tree *tree, const struct links *links, uint32_t at)
{
	if (links[at].child)
		return links[at].child;
	while (at && !links[at].sibling)
		at = tree->nodes[at].parent;
	return links[at].sibling;
}

int rows_make_tree(struct rows *rows, const struct event_pair *pair, bool callers, uint64_t top)
{
	AUTO(tree_done) struct tree tree = { top ? LIGHTEST : 0, .keeps_gone = true };

	TRY(tree_make(&tree, pair, (struct path_shape){ .from_leaf = callers }));

	AUTO_FREE uint32_t *order = calloc(tree.count, sizeof(*order));
	AUTO_FREE struct links *links = calloc(tree.count, sizeof(*links));
	size_t kept = top ? MIN(top, tree.count - 1) : tree.count - 1;

	if (!order || !links || ARRAY_RESERVE(rows->items, rows->capacity, kept + 1) < 0)
		return -ENOMEM;
	for (uint32_t i = 0; i < tree.count; i++)
		order[i] = i;
	qsort_r(order, tree.count, sizeof(*order), heaviest_first,
		&(struct ranking){ &tree, pair });
	for (size_t i = kept; i; i--) {
		struct links *parent = &links[tree.nodes[order[i]].parent];

		links[order[i]].sibling = parent->child;
		parent->child = order[i];
	}
	for (uint32_t at = 0; (at = next_node(&tree, links, at));) {
		const struct node *node = &tree.nodes[at];

		rows->items[rows->count++] = (struct row){ node->label, node->now, node->base,
							   .depth = node->depth - 1 };
	}
	rows->omitted = tree.omitted + tree.count - 1 - kept;
	return 0;
}
