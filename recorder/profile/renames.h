/* recorder/profile/renames.h: gives a thread that changed its name one label, its last, for the
 * views of a thread's whole life. A zeroed one is empty. */
#pragma once
#include "recorder/profile/profile.h"

struct renames {
	struct hashmap by_thread; /* its last label */
	struct hashmap by_label;  /* the same values, borrowed */
};

/* `thread` is any key that stays the same for one thread. Returns 0 or -ENOMEM. */
int renames_note(struct renames *renames, uint64_t thread, uint32_t label);

/* Changes the stacks' groups, and the threads of the histories. Returns 0 or -ENOMEM. */
int renames_apply(struct renames *renames, struct profile *profile);
void renames_done(struct renames *renames);
