/* recorder/profile/tree.h: the paths of paths.h merged, less the nodes that are too light to show.
 */
#pragma once
#include "recorder/profile/paths.h"

struct node {
	const struct label *title; /* NULL at the root */
	const struct label *label; /* one of those that it stands for */
	struct weights now, base;
	uint64_t offset; /* the Total of the siblings before it, with those that are left out */
	uint32_t parent, depth;
};

/* Set what is to be left out, and zero the rest. */
struct tree {
	double least;    /* a node's share of the whole */
	bool keeps_gone; /* that share of the base will do too */

	struct node *nodes; /* the root first; each is followed by its children, in order of name */
	size_t count, capacity;
	size_t omitted;
	double largest_change; /* in any node's Self */
};

/* Returns 0 or -ENOMEM. */
int tree_make(struct tree *tree, const struct event_pair *pair, struct path_shape shape);
void tree_done(struct tree *tree);
