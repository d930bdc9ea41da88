/* recorder/commands/gate/breakpoints.h: the registers of a thread that is stopped under ptrace.
 * Debug registers belong to one thread and change no page, so they add no fault to the counts.
 * Each returns 0 or -errno. */
#pragma once
#include <sys/types.h>

#include "common/base.h"

struct stop_point {
	uint64_t pc, sp;
	uint64_t return_pc, return_sp; /* if it is at the first instruction of a function */
};

int stop_point_read(pid_t tid, struct stop_point *ret);

/* Replaces its breakpoints. */
int breakpoints_set(pid_t tid, const uint64_t *addresses, size_t count);
