#include "recorder/profile/tree.h"

#include <string.h>

static struct node *get_child(struct tree *tree, struct node *parent, const struct matcher *match,
			      enum match_side side, uint32_t id)
{
	const struct label *label = label_at(match->labels, id),
			   *title = match_find(match, side, id);
	uint64_t key = (uint64_t)parent->number << 32 | title->id;
	struct node *node = hashmap_get(&tree->nodes, key);

	if (node)
		return node;
	node = hashmap_get_or_add(&tree->nodes, key, sizeof(*node));
	if (!node)
		return NULL;
	*node = (struct node){ title,
			       parent,
			       .number = (uint32_t)tree->nodes.count,
			       .depth = parent->depth + 1,
			       .kernel = label->kernel,
			       .unknown = label->unknown != KNOWN };
	return node;
}

static int add_event(struct tree *tree, const struct profile_event *event,
		     const struct matcher *match, enum match_side side, bool with_comm)
{
	stacks_for_each(stack, event) {
		struct node *node = &tree->root;

		for (size_t left = stack->depth + with_comm;; left--) {
			struct weights *weights = side == MATCH_BASE ? &node->base : &node->now;

			weights->total += stack->weight;
			if (!left) {
				weights->self += stack->weight;
				break;
			}
			node = get_child(tree, node, match, side,
					 left > stack->depth ? stack->comm
							     : stack->frames[left - 1]);
			if (!node)
				return -ENOMEM;
		}
	}
	return 0;
}

static int compare_titles(const void *left, const void *right)
{
	const struct node *const *a = left, *const *b = right;

	return (*a)->title == (*b)->title ? 0 : strcmp((*a)->title->name, (*b)->title->name);
}

static int link_children(struct tree *tree)
{
	AUTO_FREE struct node **nodes = calloc(tree->nodes.count + 1, sizeof(struct node *));
	size_t count = 0;

	if (!nodes)
		return -ENOMEM;
	hashmap_for_each(slot, &tree->nodes)
		nodes[count++] = slot->value;
	qsort(nodes, count, sizeof(struct node *), compare_titles);
	while (count--) {
		nodes[count]->sibling = nodes[count]->parent->child;
		nodes[count]->parent->child = nodes[count];
	}
	return 0;
}

int tree_make(struct tree *tree, const struct event_pair *pair, bool with_comm)
{
	AUTO(match_done) struct matcher match = { pair->labels };

	TRY(pair_match(pair, &match));
	TRY(add_event(tree, pair->now, &match, MATCH_NOW, with_comm));
	if (pair->base)
		TRY(add_event(tree, pair->base, &match, MATCH_BASE, with_comm));
	return link_children(tree);
}

void tree_done(struct tree *tree)
{
	hashmap_done_with_values(&tree->nodes);
}

const struct node *tree_next(const struct node *node, bool descend)
{
	if (descend && node->child)
		return node->child;
	while (node && !node->sibling)
		node = node->parent;
	return node ? node->sibling : NULL;
}
