/* recorder/host/hotplug.h: learning which CPUs have come online. Nothing here blocks, and
 * nothing disturbs another CPU. */
#pragma once
#include "common/cpuset.h"

struct hotplug;

/* Returns NULL without memory. */
struct hotplug *hotplug_new(const struct cpuset *online);
void hotplug_free(struct hotplug *hotplug); /* takes NULL */

/* Readable when a CPU has come online, and for nothing else. -1 where uevents are not to be had. */
int hotplug_fd(const struct hotplug *hotplug);

/* The online CPUs that may have been offline since the last call. Call it once a second too, since
 * neither a suspend nor every container sends uevents. */
void hotplug_arrivals(struct hotplug *hotplug, struct cpuset *ret);
