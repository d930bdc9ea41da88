/* recorder/stacks/cfi_store.h: the CFI of the files that stacks lead through, within a memory cap.
 * A worker opens and reads each file. One thread makes all these calls, and none of them blocks. */
#pragma once
#include "common/worker.h"
#include "recorder/images/catalog.h"
#include "recorder/stacks/cfi.h"
#include "recorder/stacks/walk.h"
#include "recorder/tasks/mappings.h"

#define CFI_STORE_CAP (128 * MIB)
#define UNREADABLE_NAMED 8

/* A file that could not be read is tried through one process after another. All of the first may
 * have been too short-lived, so later tries are spaced out, and never end. */
#define CFI_PROMPT_TRIES 8
#define CFI_WALKS_BETWEEN_TRIES 4096

struct unreadable_file {
	char path[256];
	int error; /* a positive errno */
};

struct cfi_store_stats {
	uint64_t files_read, evictions;
	size_t unreadable_count;
	struct unreadable_file unreadable[UNREADABLE_NAMED]; /* the first few */
};

/* Set the first group, and zero the rest. */
struct cfi_store {
	const struct machine *machine;
	struct worker *worker; /* the owner collects from it, between walks */
	size_t cap;
	bool live; /* the mappings are this host's, now */
	struct image_catalog catalog;

	/* The owner keeps this up to date. */
	uint64_t walk_number; /* what the latest walk has used is never evicted */

	struct hashmap images; /* by mapped_file_key() */
	struct cfi_store_stats stats;
};

/* Call it once the worker is idle, or will never be collected from again. */
void cfi_store_done(struct cfi_store *store);

/* Gives WALK_GOES_ON with the mapping's CFI, which is NULL for code that has no file; WALK_PENDING
 * while the worker is at it; or WALK_UNREADABLE. */
enum walk_end cfi_store_find(struct cfi_store *store, uint32_t pid, const struct mapping *mapping,
			     struct cfi **ret);

/* The same, but it gives WALK_PENDING rather than begin to read a file. Several threads may call it
 * while nothing else is called. */
enum walk_end cfi_store_peek(const struct cfi_store *store, uint32_t pid,
			     const struct mapping *mapping, struct cfi **ret);

/* Goes back under the cap. Call it between walks. */
void cfi_store_shrink(struct cfi_store *store);
