/* recorder/sideband/preamble.h: the stage that opens each file with what belongs to no task: the
 * kernel's text and modules, and the BPF symbols and cgroups that have passed through it. */
#pragma once
#include "recorder/tasks/synth.h"

/* Set the first five, and zero the rest. */
struct preamble {
	const struct schema *schema;
	const struct kernel_text *text; /* NULL if the kernel is not sampled */
	struct modules *modules;        /* read anew for each file; NULL if they are not written */
	bool segmented;
	bool touch_all_modules;

	struct stage stage;
	struct hashmap symbols, cgroups; /* copies of records, by address and by id */
	struct hashmap ended_cgroups;    /* those that the last sweep did not find */
	uint64_t new_cgroups;
};

void preamble_init(struct preamble *preamble, struct stage *next);
void preamble_done(struct preamble *preamble);

/* Hands on the kernel's text and modules. Each segment does this itself. */
int preamble_write_kernel(struct preamble *preamble, struct error *err);
