/* recorder/profile/jit_maps.h: the maps that this host has for the processes of a capture.
 * A pid alone does not make a map a process's, so one is used only if its host, boot and age fit.
 */
#pragma once
#include "common/feature_set.h"
#include "recorder/profile/profile.h"
#include "recorder/symbols/jit_map.h"

/* A zeroed set is empty. Times are by the wall clock. */
struct jit_maps {
	struct hashmap by_pid; /* kept from one capture to the next */
	bool failed;           /* memory ran out */

	/* The rest is of the capture being read. */
	struct profile *profile; /* for warnings */
	uint64_t capture;        /* counts them */
	const char *host;        /* its name, if that is not this host's */
	uint64_t began_at;       /* its clock was 0 no earlier than about this */
	uint64_t ended_at;
};

/* `features` are borrowed while the capture is read. `written_at` may be 0. */
void jit_maps_begin(struct jit_maps *maps, struct profile *profile, const struct features *features,
		    uint64_t written_at);

/* Reads a process's map on first use, through the process if it still runs, and warns of one that
 * is not used. That then has no lines. Gives NULL if there is none. `born_at` is by the capture's
 * clock, or 0. */
const struct code_list *jit_maps_get(struct jit_maps *maps, uint32_t pid, uint64_t born_at);
void jit_maps_done(struct jit_maps *maps);
