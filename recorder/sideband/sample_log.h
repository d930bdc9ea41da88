/* recorder/sideband/sample_log.h: what a round's samples show of each process: when it was seen,
 * and on which pages. That is all that pruning needs of them, so samples are never held or sorted.
 * A batch is open while its round lasts, then waits for its time to come, and is then active
 * until its last sample's time has passed. A zeroed set is empty. */
#pragma once
#include "common/record.h"
#include "recorder/host/modules.h"

#define BATCH_PAGE_SHIFT 12 /* no page is smaller */
#define BATCH_MEMO_BITS 11

struct sample_batch {
	uint32_t pid;
	uint64_t first, last;
	uint64_t salt;             /* makes its entries in the memo its own */
	struct buf pages;          /* u64 user addresses, one on each page; a few may repeat */
	struct sample_batch *next; /* in the list of open, active or spare ones */
	struct sample_batch *same_pid, *next_made;
};

struct sample_log {
	bool want_pages;
	struct modules *modules; /* marked as samples touch them, or NULL */
	bool failed;             /* memory ran out */
	size_t bytes;            /* of those in use */

	struct sample_batch *latest, *open, *active, *spare, *made;
	struct hashmap open_by_pid, active_by_pid;
	uint64_t serial;
	uint64_t memo[1 << BATCH_MEMO_BITS]; /* pages already noted */
};

void sample_log_done(struct sample_log *set);

/* Notes the samples from `record` on, and returns the first record that is not one, or `end`. */
const struct perf_event_header *sample_log_add_samples(struct sample_log *set,
						       const struct schema *schema,
						       const struct perf_event_header *record,
						       const struct perf_event_header *end);
void sample_log_add(struct sample_log *set, uint32_t pid, uint64_t time);

/* Takes out one open batch, or NULL. The caller must activate it in time. */
struct sample_batch *sample_log_close_one(struct sample_log *set);
void sample_log_activate(struct sample_log *set, struct sample_batch *batch);

/* Ends the active sample_log that are wholly older than `horizon`. */
void sample_log_expire(struct sample_log *set, uint64_t horizon);

/* Whether an active batch of the process lasts until `time`; and whether one of those has a
 * page in [start, end). */
bool sample_log_cover(const struct sample_log *set, uint32_t pid, uint64_t time);
bool sample_log_touch(const struct sample_log *set, uint32_t pid, uint64_t time, uint64_t start,
		      uint64_t end);
