/* recorder/sideband/sightings.h: what a round's samples show of each process: when it was seen,
 * and on which pages. That is all that pruning needs of them, so samples are never held or sorted.
 * A sighting is open while its round lasts, then waits for its time to come, and is then active
 * until its last sample's time has passed. A zeroed set is empty. */
#pragma once
#include "common/record.h"
#include "recorder/host/modules.h"

#define SIGHTING_PAGE_SHIFT 12 /* no page is smaller */
#define SIGHTING_MEMO_BITS 11

struct sighting {
	uint32_t pid;
	uint64_t first, last;
	uint64_t salt;         /* makes its entries in the memo its own */
	struct buf pages;      /* u64 user addresses, one on each page; a few may repeat */
	struct sighting *next; /* in the list of open, active or spare ones */
	struct sighting *same_pid, *next_made;
};

struct sightings {
	bool want_pages;
	struct modules *modules; /* marked as samples touch them, or NULL */
	bool failed;             /* memory ran out */
	size_t bytes;            /* of those in use */

	struct sighting *latest, *open, *active, *spare, *made;
	struct hashmap open_by_pid, active_by_pid;
	uint64_t serial;
	uint64_t memo[1 << SIGHTING_MEMO_BITS]; /* pages already noted */
};

void sightings_done(struct sightings *set);

/* Notes the samples from `record` on, and returns the first record that is not one, or `end`. */
const struct perf_event_header *sightings_add_samples(struct sightings *set,
						      const struct schema *schema,
						      const struct perf_event_header *record,
						      const struct perf_event_header *end);
void sightings_add(struct sightings *set, uint32_t pid, uint64_t time);

/* Takes out one open sighting, or NULL. The caller must activate it in time. */
struct sighting *sightings_close_one(struct sightings *set);
void sightings_activate(struct sightings *set, struct sighting *sighting);

/* Ends the active sightings that are wholly older than `horizon`. */
void sightings_expire(struct sightings *set, uint64_t horizon);

/* Whether an active sighting of the process lasts until `time`; and whether one of those has a
 * page in [start, end). */
bool sightings_cover(const struct sightings *set, uint32_t pid, uint64_t time);
bool sightings_touch(const struct sightings *set, uint32_t pid, uint64_t time, uint64_t start,
		     uint64_t end);
