/* recorder/counters/attach.h: attaching to tasks that keep running, so that every thread ends up
 * with the events. */
#pragma once
#include "recorder/counters/sites.h"

/* Opens the threads `listed`, and those that are born meanwhile. Fills in the target's pids. */
int attach_threads(struct sites *sites, struct target *target, const struct thread_list *listed,
		   struct error *err);
