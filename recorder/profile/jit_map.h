/* recorder/profile/jit_map.h: /tmp/perf-PID.map, where a runtime lists the code that it makes.
 * A line is START SIZE NAME. Lines are only ever appended, and have no time, so an address that was
 * freed and used again is in several. */
#pragma once
#include "recorder/profile/profile.h"

struct jit_map;

/* The maps that were asked for so far. A zeroed set is empty. */
struct jit_maps {
	struct hashmap by_pid;
	bool failed; /* memory ran out */
};

/* Reads a process's map on first use, and warns `profile` of what cannot be read. Gives NULL if the
 * process wrote none. */
const struct jit_map *jit_maps_get(struct jit_maps *maps, uint32_t pid, struct profile *profile);
void jit_maps_done(struct jit_maps *maps);

/* The name in the last line that covers an address, or NULL. `ret_reused` tells whether an earlier
 * line has another name for it. */
const char *jit_map_find(const struct jit_map *map, uint64_t address, bool *ret_reused);
