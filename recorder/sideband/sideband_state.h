/* recorder/sideband/sideband_state.h: the inside of struct sideband, for its own two files. */
#pragma once
#include "recorder/sideband/build_ids.h"
#include "recorder/sideband/preamble.h"
#include "recorder/sideband/refresh.h"
#include "recorder/sideband/sideband.h"

/* The stages, in their order, are head, pruner, preamble, build_ids and gate. Samples go straight
 * from the pruner to the gate. */
struct sideband {
	struct sideband_setup setup;
	unsigned written;
	bool pruned;
	bool muted, hurried;
	bool tail; /* /proc is scanned at the end */
	struct kernel_text text;
	struct modules modules;
	struct buf cache_folder; /* empty without a cache */

	struct stage head;
	struct stage *pruner;
	struct preamble preamble;
	struct build_ids *build_ids; /* NULL with -B */
	struct stage gate;

	struct refresh refresh;
	uint64_t losses;       /* times that sideband was lost */
	struct buf unreadable; /* as in struct synth */
};

/* Says in one line what leaving kinds out costs. */
void sideband_say_cost(unsigned written);
