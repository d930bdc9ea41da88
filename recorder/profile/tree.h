/* recorder/profile/tree.h: an event's stacks merged from the root, by their titles or,
 * with a base, as match.h pairs them. */
#pragma once
#include "recorder/profile/difference.h"

struct node {
	const struct label *title; /* NULL at the root */
	struct node *parent;
	struct node *child, *sibling; /* in the order of their names */
	struct weights now, base;
	uint32_t number, depth;
	bool kernel, unknown;
};

/* A zeroed tree is empty. It may not be moved once it is made. */
struct tree {
	struct node root;
	struct hashmap nodes; /* all but the root, by parent and title */
};

/* `with_comm` puts the task's name under each stack. Returns 0 or -ENOMEM. */
int tree_make(struct tree *tree, const struct event_pair *pair, bool with_comm);
void tree_done(struct tree *tree);

/* The next node, parents first, or NULL. Without `descend`, those above this one are passed over.
 */
const struct node *tree_next(const struct node *node, bool descend);
