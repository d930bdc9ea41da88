/* recorder/counters/readers.h: the threads of --threads, which empty the kernel's rings.
 * Each moves its rings' bytes to copies on its own NUMA node, at the same positions, and the
 * draining thread takes the copies through the stages. That thread makes all these calls. */
#pragma once
#include "recorder/counters/ring_set.h"
#include "recorder/host/thread_spec.h"

struct readers;

/* For the rings that `set` has now, which must outlast the readers. `priority` is for SCHED_FIFO,
 * or 0. The threads read nothing before readers_start(). */
int readers_new(struct ring_set *set, const struct thread_spec *spec, int priority,
		struct readers **ret, struct error *err);
void readers_free(struct readers *readers); /* takes NULL */

/* Between rounds. Puts the copies in their rings' places in the set. Returns an eventfd that is
 * readable when one asks to be drained, or -1 if they had started already. */
int readers_start(struct readers *readers);
