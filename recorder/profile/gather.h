/* recorder/profile/gather.h: reads captures into a profile.
 * Memory follows the distinct stacks, and the two rounds of records that wait to be put in order.
 */
#pragma once
#include "common/error.h"
#include "recorder/profile/event_names.h"
#include "recorder/profile/owners.h"
#include "recorder/profile/resolver.h"

struct id_list {
	uint32_t *items;
	size_t count, capacity;
};

#define WALL_EVENT "wall-time"

enum history_kind {
	HISTORY_NONE,
	HISTORY_SLICES, /* no finer than slices.h needs */
	HISTORY_THREADS,
};

/* Which samples count, and what they are grouped by. Zeroed means all, by symbol. */
struct sample_choice {
	enum grouping by;
	const char *event; /* or NULL */
	const char *comm;  /* or NULL */
	struct id_list pids, tids;
	struct word_list owners[FILTER_COUNT];
	bool with_tags; /* keep stacks apart by their files' labels, host, pod and container */
	bool wall;      /* count the CPU time of `event`, and the waits, as WALL_EVENT alone */
	enum history_kind history;
	uint64_t slice; /* as for slice_width() */
};

/* Whether the set of captures must collect the names of pods and containers. */
bool sample_choice_needs_names(const struct sample_choice *choice);

/* Adds the captures. Every event is listed, and only the chosen ones get samples. */
int gather_set(struct profile *profile, struct capture_set *set, const struct sample_choice *choice,
	       struct resolver *resolver, struct error *err);

/* The same for one path, and all its time. */
int gather(struct profile *profile, const char *path, const struct sample_choice *choice,
	   struct resolver *resolver, struct error *err);
