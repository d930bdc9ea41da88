/* recorder/counters/attach.h: attaching to tasks that keep running, so that every thread ends up
 * with the events. It is done when the capture starts, but for threads that may then be in the
 * middle of a fork. Those are followed until they are seen not to be. */
#pragma once
#include "common/stage.h"
#include "recorder/counters/sites.h"

struct attach;

/* Opens the threads `listed`, and those that are born meanwhile, and fills in the target's pids. On
 * failure too, free *ret. `sites` and `target` are borrowed. */
int attach_start(struct sites *sites, struct target *target, const struct thread_list *listed,
		 struct attach **ret, struct error *err);
void attach_free(struct attach *attach); /* takes NULL */

/* It must see every record first, and changes none. */
struct stage *attach_stage(struct attach *attach);

/* In how many ns attach_continue() is due, or 0 once the attach is complete. */
uint64_t attach_next_look(const struct attach *attach);

/* Call it between rounds. It may append sites, and gives its failures as notices. */
void attach_continue(struct attach *attach);
