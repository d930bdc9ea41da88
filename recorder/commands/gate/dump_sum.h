/* recorder/commands/gate/dump_sum.h: the dumps of one run, added up with each instruction once.
 *
 * Under Valgrind a forked child starts with a copy of its parent's counts, and an exec throws away
 * what has not been written. But Callgrind can write and zero its counts on entering a function. So
 * it does that before each fork, which leaves the child nothing to inherit, and before each exec.
 * It also does so before each open when there are markers, which cuts the counts at the region's
 * edges. All that rests on functions' names, so the sum checks that each fork, exec and marker did
 * have its dump. */
#pragma once
#include "recorder/commands/gate/dump_log.h"
#include "recorder/commands/gate/options.h"
#include "recorder/profile/places.h"

/* The functions to dump before. Each list ends with NULL. */
extern const char *const fork_functions[], *const exec_functions[], *const open_functions[];

struct dump_request {
	const struct gate_options *options;
	struct gate_result *result; /* for warnings */
	struct places *places;
	struct profile_event *stacks; /* to fill, or NULL */
};

int dumps_sum(const struct dump_log *log, const struct dump_request *request, uint64_t *ret,
	      struct error *err);
