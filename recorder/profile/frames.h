/* recorder/profile/frames.h: from a sample's addresses to the labels of its frames.
 * The names of recent addresses are cached, each for one version of its address space. */
#pragma once
#include "recorder/profile/resolver.h"

/* The task table's notes on a process. */
struct frame_notes {
	uint32_t version; /* of its address space. 0 calls for a new one */
};

struct frame_namer;

/* The resolver is borrowed. Gives NULL without memory; free() ends it. */
struct frame_namer *frame_namer_new(struct resolver *resolver);

/* Call these when addresses may have new names. */
void frame_namer_kernel_changed(struct frame_namer *namer);
void frame_namer_process_changed(struct process *process);

struct frame_source {
	const struct perf_event_header *record;
	const struct sample *sample;
	struct process *process; /* or NULL */
	bool unwound;            /* by lrec, which gives the addresses of calls, not of returns */
};

/* Sets the stack's frames and depth. */
void name_frames(struct frame_namer *namer, const struct frame_source *source, struct stack *stack);
