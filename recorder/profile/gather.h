/* recorder/profile/gather.h: reads a capture into a profile.
 * Memory follows the distinct stacks, and the two rounds of records that wait to be put in order.
 */
#pragma once
#include "common/error.h"
#include "recorder/profile/event_names.h"
#include "recorder/profile/resolver.h"

struct moment {
	bool given;
	bool relative; /* to the first sample */
	uint64_t ns;
};

/* Which samples count, and what they are grouped by. Zeroed means all, by symbol. */
struct sample_choice {
	enum grouping by;
	const char *event; /* or NULL */
	const char *comm;  /* or NULL */
	struct pid_list {
		uint32_t *items;
		size_t count, capacity;
	} pids;
	struct time_span {
		struct moment from, to;
	} time;
};

/* Adds the capture at `path`. Every event is listed, and only the chosen ones get samples. */
int gather(struct profile *profile, const char *path, const struct sample_choice *choice,
	   struct resolver *resolver, struct error *err);
