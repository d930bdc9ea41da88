/* writer/recent_sideband.h: copies of the sideband that no checkpoint covers yet.
 * Sideband waits for its round, so it follows the samples that need it, and a file that is cut at
 * any record may name its last samples wrongly. A salvage puts these copies after the cut. */
#pragma once
#include "common/record.h"

/* A zeroed one is empty. */
struct recent_sideband {
	struct buf copies;
	size_t placed; /* the bytes of `copies` whose records have a place in the file */

	/* For want of memory, some records have no copy: up to this offset in the file, and up to
	 * this position among those that have no place yet. */
	uint64_t dropped_before, dropped_position;
};

void recent_sideband_done(struct recent_sideband *recent);

/* Notes a batch that begins at `position` among the records, as they are before compression. No
 * sample before it is newer than `newest`. */
void recent_sideband_add(struct recent_sideband *recent, const struct schema *schema,
			 const void *data, size_t size, uint64_t position, uint64_t newest);

/* The records up to `position` are now in the file, and the new ones lie within `place`. */
void recent_sideband_place(struct recent_sideband *recent, uint64_t position,
			   struct file_section place);

/* The file will not be cut before `offset`. */
void recent_sideband_forget(struct recent_sideband *recent, uint64_t offset);

/* Lowers *cut until it is known which records lie before it, and adds to `out` those after it that
 * earlier samples may need. Returns whether those are all. */
bool recent_sideband_cut(const struct recent_sideband *recent, uint64_t *cut, struct buf *out);
