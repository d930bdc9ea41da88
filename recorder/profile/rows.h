/* recorder/profile/rows.h: Total and Self of each function, or of whatever else a table is by. */
#pragma once
#include "recorder/profile/difference.h"

struct row {
	const struct label *label;
	struct weights now, base;
	uint64_t samples;         /* that make up now.self */
	const struct stack *last; /* that was added to a Total */
	uint32_t depth;           /* in a tree */
};

/* A zeroed one is empty. */
struct rows {
	struct row *items;
	size_t count, capacity;
	size_t omitted;
};

/* Makes all the rows: the heaviest first, or with a base the most changed. Returns 0 or -ENOMEM. */
int rows_make(struct rows *rows, const struct event_pair *pair, enum grouping by,
	      enum ordering order);

/* The `top` heaviest nodes, or for 0 all, of the tree that grows from the stacks' leaves or roots.
 */
int rows_make_tree(struct rows *rows, const struct event_pair *pair, bool callers, uint64_t top);

/* Either, as the view has it, and no more than it shows. */
int rows_of_view(struct rows *rows, const struct view *view, const struct event_pair *pair);
void rows_done(struct rows *rows);

/* The weight of the samples whose own function has no name, by cause. */
struct unknowns {
	uint64_t sum;
	struct unknown_share {
		uint64_t weight;
		const char *file; /* where most of it is, or "" */
	} causes[UNKNOWN_CAUSES];
};

int unknowns_find(struct unknowns *ret, const struct event_pair *pair);

extern const struct unknown_wording {
	const char *key, *text;
} unknown_wordings[UNKNOWN_CAUSES];
