/* writer/file_sink.h: a perf.data file that is valid at all times.
 *
 * The feature table must follow the data directly, so each checkpoint puts it where the next data
 * belongs. That data is held in memory, and only what lies beyond goes to the disk:
 *
 *   | header, attrs | data | table, bodies | spare | padding | newer data ...
 *                          ^held_at        ^guard_end        ^hold_end        ^end
 *
 * The next checkpoint first writes its own table, bodies and spare, as far as they lie past
 * guard_end. Then it commits: it clears the header's feature bits, writes what belongs before
 * guard_end, and writes the new header. Only between those three writes is the file without its
 * features, and the spare copy then lets `lrec repair` put them back. */
#pragma once
#include "common/feature_set.h"
#include "common/schema.h"
#include "writer/recent_sideband.h"
#include "writer/spool.h"

struct file_sink {
	struct spool *spool;
	bool fsync;
	uint64_t limit;    /* of the file's size */
	size_t write_size; /* how much of a large chunk is used */
	size_t block;      /* the alignment of direct writes */

	struct file_header header;     /* as of the last checkpoint that was begun */
	struct file_header committed;  /* as it is on the disk */
	struct buf committed_features; /* the table and bodies that it points to */
	unsigned commits_pending;

	uint64_t held_at, guard_end, hold_end, end;
	struct buf held; /* from held_at, up to hold_end at most */
	uint8_t *chunk;  /* the last `chunk_used` bytes before `end`, once that is past hold_end */
	size_t chunk_used;
	bool busy;  /* a large chunk has filled since the last checkpoint */
	bool heavy; /* the small first chunk has filled, so huge pages pay */
	uint64_t reserved_end;
	uint64_t final_size; /* 0 until the finish is begun */
};

/* Where the data of the last checkpoint on the disk ends. */
static inline uint64_t file_sink_committed_end(const struct file_sink *sink)
{
	return sink->committed.data.offset + sink->committed.data.size;
}

/* These leave any failure in the spool. */
void file_sink_init(struct file_sink *sink, struct spool *spool, const struct schema *schema,
		    size_t write_size, bool fsync);
void file_sink_add(struct file_sink *sink, const void *data, size_t size);

/* Does nothing if the file's limit leaves no room for the spare copy. */
void file_sink_checkpoint(struct file_sink *sink, const struct features *features);

/* Fails with EMSGSIZE if the features do not fit under the limit. */
void file_sink_finish(struct file_sink *sink, const struct features *features);

/* Call it after the spool's pieces have settled. */
void file_sink_done(struct file_sink *sink);

/* After a failure, with no piece in flight: makes a finished file of the records that fit. It
 * blocks, and returns as writer_salvage() does. On -errno the file is left at its last checkpoint,
 * if that can be done. */
int file_sink_salvage(struct file_sink *sink, const struct features *features,
		      const struct recent_sideband *recent);

/* The last piece of a checkpoint or a finish. `piece.request` says what goes before guard_end. */
struct file_commit {
	struct spool_piece piece;
	struct file_sink *sink;
	struct file_header before, after;
	size_t features_at; /* in piece.bytes: a copy of the new table and bodies */
	uint64_t final_size;
};
