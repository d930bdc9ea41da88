/* recorder/commands/gate/dump_stacks.h: Callgrind's costs as the stacks of a profile.
 * It gives a function's file only where that function is the innermost, so stacks are gathered by
 * name alone, and get their files at the end. Each returns 0 or -ENOMEM. */
#pragma once
#include "recorder/profile/profile.h"

/* Set `labels`, and zero the rest. */
struct dump_stacks {
	struct labels *labels; /* borrowed */
	struct labels names;
	struct hashmap functions; /* from a name's id to its label, with the file */
	struct profile_event by_name;
	struct stack *stack;
};

int dump_stacks_add(struct dump_stacks *stacks, const char *context, const char *object,
		    uint64_t instructions);
int dump_stacks_finish(struct dump_stacks *stacks, struct profile_event *ret);
void dump_stacks_done(struct dump_stacks *stacks);
