/* recorder/profile/match.h: which function of one profile is which of another, when their names
 * have changed and they have not. Every comparison goes through here. */
#pragma once
#include "recorder/profile/labels.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

enum match_side {
	MATCH_BASE,
	MATCH_NOW,
	MATCH_SIDES
};

/* Set `labels`, and zero the rest. */
struct matcher {
	struct labels *labels; /* borrowed, and added to */
	struct match_names {
		struct hashmap by_title; /* to a function */
		struct hashmap by_plain; /* the same, by the name less its suffixes */
	} sides[MATCH_SIDES];
	struct labels texts; /* the parts of names */
	struct matched_function **functions;
	size_t count, capacity;
};

/* Add every label of both sides, and then finish. Each returns 0 or -ENOMEM. */
int match_add(struct matcher *match, enum match_side side, uint32_t label);
int match_finish(struct matcher *match);

/* The label that stands for a function on both sides, named as it is now. For a label that was not
 * added, that is its title. */
const struct label *match_find(const struct matcher *match, enum match_side side, uint32_t label);

void match_done(struct matcher *match);
