/* recorder/engine/outcome.h: when and why a capture ends, and how well. */
#pragma once
#include "common/error.h"

enum ending {
	ENDING_NONE,
	ENDING_COMMAND,
	ENDING_SIGNAL,
	ENDING_DURATION,
	ENDING_TARGET,
	ENDING_CONTROL,
	ENDING_MAX_SIZE,
	ENDING_PARENT,
	ENDING_FAILURE,
};

struct outcome {
	enum ending ending;                            /* ENDING_NONE while it runs */
	int signal;                                    /* the first that asked lrec to end, or 0 */
	uint64_t started_ns, stopped_ns, signalled_ns; /* CLOCK_MONOTONIC; 0 until then */
	struct error failure;                          /* the first; its code is 0 without one */
	bool stalled; /* writes are still in flight, and were given up on */
	bool file_is_valid;
};

/* The first reason to stop is the one that counts. */
static inline void outcome_stop(struct outcome *outcome, enum ending ending)
{
	if (!outcome->ending)
		outcome->ending = ending;
}

static inline void outcome_fail(struct outcome *outcome, const struct error *err)
{
	if (!outcome->failure.code)
		outcome->failure = *err;
	outcome_stop(outcome, ENDING_FAILURE);
}
