/* recorder/commands/inspect/costs.h: the bytes that each process adds to a capture, in bounded
 * memory. Processes of one name are added up, since ten thousand short ones can outweigh a busy
 * one. A zeroed struct is empty. */
#pragma once
#include "common/hashmap.h"
#include "common/record.h"

struct process_cost {
	char name[COMM_SIZE]; /* empty if no record gives one */
	uint32_t pid;         /* of the costliest process */
	uint32_t processes;
	uint64_t samples, sample_bytes, other_bytes;
	uint64_t rank; /* of a process, the time of its name; of a name, the bytes of `pid` */
};

struct cost_list {
	struct process_cost *items;
	size_t count;
	struct hashmap index;
};

struct costs {
	struct cost_list processes, names;
	struct process_cost *recent;
};

static inline uint64_t cost_bytes(const struct process_cost *cost)
{
	return cost->sample_bytes + cost->other_bytes;
}

/* Whether such a record begins with the pid that it is about, which need not be the trailer's. */
bool record_type_describes_task(uint32_t type);

/* These return 0 or -ENOMEM. `event` comes from record_event(), and is not NULL. */
int costs_add_samples(struct costs *costs, uint32_t pid, uint64_t count, uint64_t bytes);
int costs_add(struct costs *costs, const struct schema_event *event,
	      const struct perf_event_header *record);

/* Leaves the result in `names`, the costliest first. */
int costs_finish(struct costs *costs);
void costs_done(struct costs *costs);
