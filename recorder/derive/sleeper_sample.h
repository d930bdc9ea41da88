/* recorder/derive/sleeper_sample.h: a sample of one of a pair of events of waits, made by lrec.
 * Given to the stage of waits.h, it says that the thread is asleep there. If the thread has not
 * switched since the last resumption or gap, it has been ever since. */
#pragma once
#include "common/record.h"

struct sleeper {
	uint32_t pid, tid;
	uint64_t time, cgroup;
	uint64_t pc, sp; /* in user space; 0 if they are not known */
	const void *stack;
	size_t stack_size; /* a multiple of 8 */
};

void sleeper_add_sample(struct buf *out, const struct schema_event *event,
			const struct sleeper *sleeper);
