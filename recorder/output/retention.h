/* recorder/output/retention.h: deleting old segments. It blocks, so it runs on a worker. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

struct retention {
	uint64_t max_files; /* of this run; 0 for any number */
	uint64_t max_total; /* bytes, of any run; 0 for any */
	struct buf own;     /* this run's segments, oldest first, each path ending in NUL */
	size_t own_count;
};

/* Takes note of a new segment of this run, if not NULL, and deletes what no longer fits among the
 * segments of `output_path`. The newest always stays. Appends each deleted path, with its NUL, to
 * `deleted`. It goes on past a file that it cannot delete, and then fails with the last such. */
int retention_apply(struct retention *retention, const char *output_path, const char *new_segment,
		    struct buf *deleted, struct error *err);

void retention_done(struct retention *retention);
