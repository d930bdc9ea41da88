/* recorder/stacks/editions.h: whether files are still as they were when they were read.
 * A file keeps its identity when it is written over, so each new mapping of it calls for a look. A
 * build maps the same few files all the time, and these are looked at together, in one job. */
#pragma once
#include <sys/stat.h>

#include "common/buf.h"
#include "common/worker.h"

struct edition {
	struct timespec modified;
	off_t size;
	dev_t device;
	ino_t inode;
};

struct edition edition_of(const struct stat *status);
bool edition_equal(const struct edition *a, const struct edition *b);

struct editions;

/* Called from worker_collect(), once for each editions_add(). `found` is all 0 if there is nothing
 * at the path. It was seen later than the record time `after`. */
typedef void edition_seen_fn(struct editions *editions, uint64_t key, const struct edition *found,
			     uint64_t after);

/* A zeroed set is empty. */
struct editions {
	struct buf listed;
	uint64_t newest; /* a record time that has passed; the owner raises it */
	bool looking;
};

/* Lists a file for the next look. Gives false without memory. */
bool editions_add(struct editions *editions, uint64_t key, const char *path);

/* Hands the list to the worker, unless that is still at the last. */
void editions_look(struct editions *editions, struct worker *worker, edition_seen_fn *seen);

void editions_done(struct editions *editions);
