/* recorder/commands/gate/dump_stacks.h: Callgrind's costs as the stacks of a profile.
 * It gives a function's file and address only where that function is the innermost, so stacks are
 * gathered by name alone, and get their files at the end. Each returns 0 or -ENOMEM. */
#pragma once
#include "recorder/commands/gate/dump_file.h"
#include "recorder/profile/places.h"

/* Set `places`, and zero the rest. */
struct dump_stacks {
	struct places *places; /* borrowed, with its labels */
	struct labels names;
	struct hashmap functions;     /* from a name's id to its label, with the file */
	struct profile_event by_name; /* its history has the leaves, in place of threads */

	/* Of the last cost. Most have the same. */
	char *context, *object;
	struct stack *stack;
	uint32_t leaf;
	struct placed_image *image; /* or NULL */
};

int dump_stacks_add(struct dump_stacks *stacks, const struct dump_cost *cost);
int dump_stacks_finish(struct dump_stacks *stacks, struct profile_event *ret);
void dump_stacks_done(struct dump_stacks *stacks);
