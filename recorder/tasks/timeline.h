/* recorder/tasks/timeline.h: copies of records, put in time order as readers do it.
 * Of records with equal times the kernel's come first, and otherwise they keep the order in which
 * they were added. A zeroed timeline is empty. */
#pragma once
#include "common/record.h"

struct timeline_entry {
	uint64_t time;
	uint64_t at : 63, late : 1;
};

struct timeline {
	struct timeline_entry *entries;
	size_t count, capacity;
	struct buf records, spare;
	bool shuffled;
};

void timeline_done(struct timeline *timeline);

/* Returns 0 or -ENOMEM. */
int timeline_add(struct timeline *timeline, const struct perf_event_header *record, uint64_t time);

/* Sorts the entries, and returns how many are older than `horizon`. */
size_t timeline_sort(struct timeline *timeline, uint64_t horizon);

/* Removes the first `count` entries. Returns 0 or -ENOMEM. */
int timeline_drop(struct timeline *timeline, size_t count);

static inline const struct perf_event_header *timeline_record(const struct timeline *timeline,
							      size_t index)
{
	return record_at(timeline->records.data, timeline->entries[index].at);
}

static inline size_t timeline_bytes(const struct timeline *timeline)
{
	return timeline->records.size + timeline->count * sizeof(*timeline->entries);
}
