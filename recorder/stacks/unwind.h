/* recorder/stacks/unwind.h: the stage that turns registers and stack bytes into call chains.
 * A sample with a stack waits for the round whose horizon reaches it, since its mappings may come
 * later than it does, and for the files that it leads through. Such samples leave in time order.
 * Every other record passes at once. Only a live stage looks at /proc. */
#pragma once
#include "common/reader.h"
#include "recorder/stacks/unwind_sample.h"

/* The size of copy to try next, or 0 if none was too short or no larger one can be had. */
uint32_t unwind_suggested_size(const struct unwind_stats *stats);

/* Whether any event's samples have what unwinding takes. */
bool schema_can_unwind(const struct schema *schema);

/* A stage for reader_run(), which unwinds every event that it can, and blocks to read files. They
 * are found at their paths or in the build-id cache (NULL: ~/.debug), and must have the build id
 * that the capture gives them, or without one the inode. The arguments are borrowed.
 * The caller sets `next`, and frees the stage by its `free` hook, as stage_free_chain() does.
 * Gives -ENOTSUP for a capture of an architecture other than x86-64 and arm64. */
int unwind_stage_new(const struct capture *capture, const char *cache_folder, struct stage **ret,
		     struct error *err);

/* The events as they are after the stage, with the same ids and indexes. The stage owns it. */
const struct schema *unwind_stage_schema(const struct stage *stage);

const struct unwind_stats *unwind_stage_stats(const struct stage *stage);

/* The rest is for a live capture. */

struct unwind_setup {
	const struct schema *schema; /* borrowed */
	const bool *chosen;          /* by index, the events to unwind; NULL for all that can be */
	const struct machine *machine;
	bool live, same_kernel;   /* as in struct cfi_store */
	const char *cache_folder; /* NULL: ~/.debug */
	size_t cfi_cap;
	size_t queue_cap; /* of the records that wait; past it, they wait no longer */

	/* Whether draining cannot wait for unwinding. May be NULL. */
	bool (*rings_are_filling)(void *context);
	void *context;
	size_t ring_count;

	/* What stays in place until the next round has ended, as each batch comes. May be NULL. */
	const struct iovec *lent;
	uint64_t *spared; /* counts bytes that have come and will not go on. May be NULL. */

	bool may_be_shallow; /* as in struct sample_unwinder */
	size_t workers;      /* threads to unwind on; 0 for as many as are needed */
};

int unwind_stage_open(const struct unwind_setup *setup, struct stage **ret, struct error *err);

/* Whether the next round's samples are better lent. With a backlog, they would only be copied
 * later.
 */
bool unwind_stage_borrows(const struct stage *stage);

/* Takes in synthesized records, and passes nothing on. The stage owns the result. */
struct stage *unwind_stage_preloader(struct stage *stage);

/* Readable when a round would let samples go on that are waiting for a file. */
int unwind_stage_fd(const struct stage *stage);

/* Sideband was lost, so each process is read from /proc again before its next sample. */
void unwind_stage_lost(struct stage *stage);

/* Repeats the last round, however full the rings are, and waits a few milliseconds for files. */
int unwind_stage_catch_up(struct stage *stage, struct error *err);
