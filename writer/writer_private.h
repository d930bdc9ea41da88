/* writer/writer_private.h: the writer's state, for its own files. */
#pragma once
#include "writer/compressor.h"
#include "writer/file_sink.h"
#include "writer/writer.h"

#define MARKER_DISTANCE (64 * KIB) /* readers hold about twice this; rare samples pay no marker */

/* What to do when the compressor has output all that came before. */
enum mark {
	MARK_NONE,
	MARK_FLUSH, /* of a pipe */
	MARK_CHECKPOINT,
	MARK_FINISH,
};

struct writer {
	struct stage stage;
	struct writer_options options;
	const struct schema *schema;
	const struct features *callers_features;
	struct features features; /* the caller's and the writer's own, as of the last request */
	char *name;
	struct tally tally;

	struct spool spool;
	struct compressor *compressor;
	struct file_sink file;
	struct buf pipe_bytes; /* not yet in the spool */
	uint64_t pipe_size;
	uint32_t features_left_out;

	uint64_t bytes_in, bytes_out; /* of records, before and after compression */
	uint64_t bytes_in_at_marker;
	uint64_t bytes_in_readable; /* by a checkpoint, or in a pipe by a second marker */
	uint64_t bytes_in_at_flush, flushed_ns; /* of a pipe */
	uint64_t newest_before_marker;
	bool checkpoint_asked, finish_asked, finish_begun;

	uint64_t limit;       /* of the output's size */
	uint64_t ending_size; /* what the features will take of that */
	enum writer_fullness at_limit, fullness;
	bool closed; /* not even sideband fits any more */
	uint64_t samples_left_out;
};

/* These leave any failure in the spool. */
void writer_put(struct writer *writer, const void *data, size_t size);
void writer_put_mark(struct writer *writer, enum mark mark);
void writer_put_marker(struct writer *writer); /* FINISHED_ROUND */

int limit_choose(struct writer *writer, struct error *err);
bool limit_surely_fits(const struct writer *writer, uint64_t size, uint64_t slack);
void limit_put_what_fits(struct writer *writer, const void *data, size_t size);

int pipe_start(struct writer *writer, struct error *err);
void pipe_end_round(struct writer *writer, uint64_t unmarked, bool may_mark);
