/* recorder/derive/sleepers.h: which threads are asleep, and where, as far as /proc tells without
 * stopping them. Everything here blocks. */
#pragma once
#include "common/error.h"
#include "recorder/derive/sleeper_sample.h"
#include "recorder/host/threads.h"

/* Appends the threads of a cgroup, named as for -G, and of those below it; with NULL, all.
 * Those of a cgroup have a pid of 0, which sleepers_look() fills in. */
int sleepers_list(const char *cgroup, struct thread_list *out, struct error *err);

#define SLEEPERS_AWAKE 1

/* Appends a sample of `event`, which may copy stacks, if the thread is asleep. `scratch` is for
 * reading. Returns 0, SLEEPERS_AWAKE, -ESRCH for a thread that has exited, or another -errno. */
int sleepers_look(struct thread_id *id, const struct schema_event *event, struct buf *scratch,
		  struct buf *out);
