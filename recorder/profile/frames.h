/* recorder/profile/frames.h: from a sample's addresses to the labels of its frames.
 * The names of recent addresses are cached, each for one version of its address space. */
#pragma once
#include "recorder/profile/resolver.h"
#include "recorder/stacks/runtimes.h"

/* The task table's notes on a process. */
struct frame_notes {
	uint32_t version;              /* of its address space. 0 calls for a new one */
	const struct runtime *runtime; /* in whose file it has had a frame, or NULL */
};

/* What a frame is, beyond its name. */
enum frame_trait {
	FRAME_NO_CODE = 1 << 0,     /* its address is in no mapping */
	FRAME_UNNAMED = 1 << 1,     /* for any reason */
	FRAME_GENERATED = 1 << 2,   /* by a JIT */
	FRAME_REUSED = 1 << 3,      /* the JIT map has other names for its address too */
	FRAME_INTERPRETER = 1 << 4, /* it runs a script's function, and has not its name */
	FRAME_ROOT = 1 << 5,        /* a thread starts here */
	FRAME_TRAMPOLINE = 1 << 6,  /* a return leads to its start, though it made no call */
	FRAME_INTERRUPT = 1 << 7,   /* the next frame is where it struck */
	FRAME_SYSTEM_CALL = 1 << 8,
};

/* What naming has shown of a sample's frames. The traits are of the user's frames alone. */
struct chain_facts {
	bool skidded; /* the second frame is no caller, but where the interrupt came: see skid.h */
	size_t user_frames; /* in the call chain, and in code */
	unsigned any;       /* of all frames together */
	unsigned script;    /* of the innermost that is generated or an interpreter */
	unsigned outermost; /* of the last that is in code */
	uint32_t outermost_label;
	uint32_t leaf; /* the sampled address's place, if leaves are weighed and it has one; or 0 */
};

struct frame_namer;

/* The arguments are borrowed. Gives NULL without memory; free() ends it. */
struct frame_namer *frame_namer_new(struct resolver *resolver, const struct task_table *tasks);

/* Call these when addresses may have new names. */
void frame_namer_kernel_changed(struct frame_namer *namer);
void frame_namer_process_changed(struct process *process);

struct frame_source {
	const struct perf_event_attr *attr;
	const struct perf_event_header *record;
	const struct sample *sample;
	struct process *process; /* or NULL */
	bool unwound;            /* by lrec, which gives the addresses of calls, not of returns */
};

/* Sets the stack's frames and depth. */
struct chain_facts name_frames(struct frame_namer *namer, const struct frame_source *source,
			       struct stack *stack);
