/* recorder/counters/watch.h: following the host during a capture: CPUs that come online, and
 * targets that exit. */
#pragma once
#include "recorder/counters/sites.h"

struct watch;

/* Starts to listen. It comes before the opens, so that no change falls between the two. On failure
 * too, free *ret. `sites` is borrowed. */
int watch_new(const struct sites *sites, struct watch **ret, struct error *err);
void watch_free(struct watch *watch); /* takes NULL */

/* A descriptor that is readable when something may have changed, or -1. */
int watch_fd(const struct watch *watch);

/* Makes that descriptor readable in `ns`, or with 0 never. The first call may create it. */
int watch_set_timer(struct watch *watch, uint64_t ns, struct error *err);

/* The CPUs that have come online since the last call. */
void watch_arrivals(struct watch *watch, struct cpuset *ret);

/* Whether every task of a TARGET_TASKS has exited. */
bool watch_target_is_gone(struct watch *watch);
