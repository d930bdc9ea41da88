/* recorder/commands/gate/environment.h: the variables that a run gets, made as alike from one job
 * to the next as they can be. */
#pragma once
#include "recorder/commands/gate/markers.h"
#include "recorder/commands/gate/options.h"

enum pinning {
	PIN_NOTHING,
	PIN_STACK,       /* where it starts */
	PIN_BEHAVIOUR,   /* also hash seeds, the locale, and how much there is to read through */
	PIN_INSTRUCTIONS /* also the C library's routines, which would slow a native run */
};

struct environment {
	char **items; /* NAME=VALUE, and then NULL */
	size_t count, capacity;
	bool failed;
	struct buf pinned; /* what was, in words */
};

/* Replaces the contents of `environment`. `markers` may be NULL. */
int environment_make(struct environment *environment, const struct gate_options *options,
		     enum side side, enum pinning pinning, const struct markers *markers,
		     struct error *err);
void environment_done(struct environment *environment);
