/* recorder/embed/naming.h: what the three sources of names share: images, the kernel and JIT maps.
 * The draining thread makes every call. A job uses only what it is given, so that it can be left
 * behind. */
#pragma once
#include "common/notice.h"
#include "common/worker.h"
#include "recorder/embed/kept.h"

#define WORTH_WAITING_NS (2 * NS_PER_SEC) /* a job that is older is taken to be stuck */
#define COMPLAINTS_SAID 10

struct embed_stats {
	uint64_t images_read, images_unnamed;
	uint64_t maps_read, maps_refused;
	uint64_t left_out; /* times that a cap kept a name out */
};

struct naming {
	struct kept_names kept;
	struct worker *files;   /* for short jobs, which must run while a process lives */
	struct worker *parsers; /* for long ones */
	struct worker *closers; /* for naming_close() */
	uint64_t now;           /* on CLOCK_MONOTONIC */
	struct embed_stats stats;
	uint64_t complaints;

	uint64_t memory_cap, image_bytes, kernel_bytes, jit_bytes;
	size_t holders, holders_max; /* each has up to two descriptors */
};

/* What no sample has needed yet leaves half of the descriptors to what one has. */
static inline bool naming_may_hold(const struct naming *naming, bool needed)
{
	return naming->holders + worker_pending(naming->closers) / 2 <
	       (needed ? naming->holders_max : naming->holders_max / 2);
}

/* Closes `*fd` on a worker. To close a container's file may wait for its FUSE server; or unmount
 * what has been detached, for which overlayfs syncs the whole disk below it. */
void naming_close(struct naming *naming, int *fd);

/* The level for a notice of names that are missing. A host may run thousands of such programs. */
static inline int naming_complaint(struct naming *naming)
{
	return naming->complaints++ < COMPLAINTS_SAID ? NOTICE_NORMAL : NOTICE_VERBOSE;
}

static inline void naming_defer(struct naming *naming, struct touches *touches,
				const struct touch *touch)
{
	naming->stats.left_out += !touches_add(touches, touch);
}
