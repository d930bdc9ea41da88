/* recorder/output/retention.h: which old segments go, and when. It blocks, so it runs on a worker.
 * With marks in the inventory, shipped segments go first. */
#pragma once
#include "recorder/output/inventory.h"

struct deletion {
	uint64_t stamp;
	bool unshipped;
	bool for_room; /* the disk was full */
};

struct retention {
	struct inventory *inventory;
	uint64_t max_files; /* of this run; 0 for any number */
	uint64_t max_total; /* bytes, of any run; 0 for any */
	uint64_t in_use;    /* the stamp of one that is being shipped, whose deletion waits; or 0 */
	struct buf deleted; /* a struct deletion for each, for the caller to take */

	struct buf own; /* the stamps of this run's segments, oldest first */
	uint64_t newest;
};

void retention_done(struct retention *retention);

/* Takes note of a new segment of this run. */
void retention_add(struct retention *retention, uint64_t stamp);

/* Deletes what is beyond the limits. The newest always stays. It goes on past a file that it
 * cannot delete, and then fails with the last such. */
int retention_apply(struct retention *retention, struct error *err);

/* For a full disk: deletes one segment of any run, if there is a limit at all. Returns whether it
 * did. */
bool retention_make_room(struct retention *retention);
