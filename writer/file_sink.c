#include "writer/file_sink.h"

#include <string.h>

#include "common/file.h"
#include "common/spare.h"
#include "writer/layout.h"
#include "writer/uncached.h"

#define DIRECT_LEAST (256 * KIB) /* less than this is not worth a trip to the disk */
#define LARGE_FILE (512 * MIB)
#define RESERVE_LEAST (16 * MIB)
#define RESERVE_MOST (128 * MIB) /* a kill leaves at most half as much again reserved */

static void send_chunk(struct file_sink *sink, size_t size)
{
	uncached_fence();
	spool_write_chunk(sink->spool, TAKE(sink->chunk), size, sink->end - sink->chunk_used);
}

void file_sink_init(struct file_sink *sink, struct spool *spool, const struct schema *schema,
		    size_t write_size, bool fsync)
{
	*sink = (struct file_sink){ .spool = spool,
				    .fsync = fsync,
				    .limit = UINT64_MAX,
				    .write_size = write_size,
				    .block = (size_t)sysconf(_SC_PAGESIZE) };
	layout_file_start(&sink->held, schema, &sink->header);
	sink->committed = sink->header;
	sink->end = sink->held.size;
	/* Holding the start keeps direct writes off the header's page, and a tiny capture from
	 * needing a chunk. */
	sink->hold_end = align_up(sink->end + 32 * KIB, sink->block);
	if (sink->held.failed)
		spool_fail(sink->spool, ENOMEM);
}

/* A direct write into reserved space needs no worker and no block allocation. */
static void reserve_ahead(struct file_sink *sink)
{
	uint64_t step = MIN(MAX(sink->end, RESERVE_LEAST), RESERVE_MOST);
	uint64_t from = MAX(sink->reserved_end, sink->end - sink->chunk_used);

	if (sink->end + step / 2 < sink->reserved_end || from >= sink->limit)
		return;
	sink->reserved_end = from + MIN(step, sink->limit - from);
	spool_reserve(sink->spool, from, sink->reserved_end - from);
}

static void send_full_chunk(struct file_sink *sink)
{
	/* Space is reserved only for a capture that fills a large chunk between checkpoints. */
	if (sink->heavy) {
		sink->busy = true;
		reserve_ahead(sink);
	}
	send_chunk(sink, sink->chunk_used);
	sink->chunk_used = 0;
	sink->heavy = true;
}

/* A page fault for each 4 KiB soon costs more than a huge page does. Clearing a chunk's second huge
 * page costs as much as a hundred writes, so that waits for a large file or a slow disk. */
static size_t chunk_limit(const struct file_sink *sink)
{
	if (!sink->heavy)
		return DIRECT_LEAST;
	return sink->end < LARGE_FILE && sink->chunk_used < HUGE_PAGE_SIZE &&
			       sink->spool->queued_bytes <= CHUNK_SIZE
		       ? HUGE_PAGE_SIZE
		       : sink->write_size;
}

void file_sink_add(struct file_sink *sink, const void *data, size_t size)
{
	const uint8_t *bytes = data;

	if (size && sink->end < sink->hold_end) {
		size_t part = MIN(size, sink->hold_end - sink->end);

		buf_add(&sink->held, bytes, part);
		if (sink->held.failed) {
			spool_fail(sink->spool, ENOMEM);
			return;
		}
		sink->end += part;
		bytes += part;
		size -= part;
	}
	while (size) {
		size_t full = chunk_limit(sink);
		size_t part = MIN(size, full - sink->chunk_used);

		if (!sink->chunk)
			sink->chunk = spool_take_chunk(sink->spool, sink->heavy);
		if (!sink->chunk) {
			spool_fail(sink->spool, ENOMEM);
			return;
		}
		(sink->heavy ? uncached_copy : memcpy)(sink->chunk + sink->chunk_used, bytes, part);
		sink->chunk_used += part;
		sink->end += part;
		bytes += part;
		size -= part;
		if (sink->chunk_used == full)
			send_full_chunk(sink);
	}
}

/* The kernel reports a failure to write back only once. */
static int sync_if_asked(struct file_commit *commit)
{
	commit->piece.unrepeatable = commit->sink->fsync && fdatasync(commit->piece.request.fd) < 0;
	return commit->piece.unrepeatable ? -errno : 0;
}

/* Runs on a worker. Plain calls keep the last three writes microseconds apart; through io_uring
 * each would wait for the draining thread to submit it. */
static int commit_run(struct loop_request *request)
{
	struct file_commit *commit = CONTAINER_OF(request, struct file_commit, piece.request);
	int fd = request->fd;

	for (size_t i = 0; i < ARRAY_SIZE(commit->piece.leading); i++) {
		const struct spool_run *run = &commit->piece.leading[i];

		TRY(file_write_at(fd, run->bytes.data, run->bytes.size, run->offset));
	}
	TRY(sync_if_asked(commit));
	if (request->size) {
		struct file_header bare = commit->before;

		memset(bare.features, 0, sizeof(bare.features));
		TRY(file_write_at(fd, &bare, sizeof(bare), 0));
		TRY(sync_if_asked(commit));
		TRY(file_write_at(fd, request->data, request->size, request->offset));
		TRY(sync_if_asked(commit));
	}
	TRY(file_write_at(fd, &commit->after, sizeof(commit->after), 0));
	TRY(sync_if_asked(commit));
	if (!commit->final_size)
		return 0;
	return ftruncate(fd, (off_t)commit->final_size) < 0 ? -errno : sync_if_asked(commit);
}

static void commit_succeeded(struct spool_piece *piece)
{
	const struct file_commit *commit = CONTAINER_OF(piece, struct file_commit, piece);
	struct file_sink *sink = commit->sink;

	sink->commits_pending--;
	sink->committed = commit->after;
	buf_clear(&sink->committed_features);
	buf_add(&sink->committed_features, piece->bytes.data + commit->features_at,
		piece->bytes.size - commit->features_at);
}

/* Sends off the chunk's whole blocks if there are many, and moves the rest to `tail`. */
static void empty_chunk(struct file_sink *sink, struct buf *tail)
{
	size_t direct =
		sink->chunk_used < DIRECT_LEAST ? 0 : align_down(sink->chunk_used, sink->block);

	if (sink->chunk_used)
		buf_add(tail, sink->chunk + direct, sink->chunk_used - direct);
	if (direct)
		send_chunk(sink, direct);
	sink->chunk_used = 0;
}

/* Gives the commit all that is unwritten, then `ending`. What lies past guard_end goes first. */
static void write_out(struct file_sink *sink, struct file_commit *commit, const struct buf *ending)
{
	struct buf *inside = &commit->piece.bytes;
	struct buf outside = { 0 };
	struct buf tail = { 0 };
	bool in_one_run =
		sink->end - sink->chunk_used <= sink->hold_end && sink->chunk_used < DIRECT_LEAST;
	struct buf *last_run = in_one_run ? &sink->held : &tail;

	empty_chunk(sink, last_run);
	buf_add(last_run, ending->data, ending->size);
	last_run->failed |= ending->failed;

	size_t guarded = MIN(sink->guard_end - sink->held_at, sink->held.size);

	buf_add(&outside, sink->held.data + guarded, sink->held.size - guarded);
	outside.failed |= sink->held.failed;
	commit->piece.leading[0] = (struct spool_run){ outside, sink->held_at + guarded };
	commit->piece.leading[1] = (struct spool_run){ tail, sink->end + ending->size - tail.size };
	if (outside.failed || tail.failed)
		spool_fail(sink->spool, ENOMEM);
	buf_add(inside, sink->held.data, guarded);
	buf_clear(&sink->held);
}

/* Returns false if there was no room for a spare copy that is needed. */
static bool begin_commit(struct file_sink *sink, const struct features *features, bool last)
{
	AUTO(buf_done) struct buf ending = { 0 };
	uint64_t features_size = layout_features_size(features);
	uint64_t features_end = sink->end + features_size;

	layout_features(&ending, features, sink->end);
	if (!last || sink->guard_end) {
		buf_add_zeros(&ending,
			      align_up(MAX(features_end, sink->guard_end), 8) - features_end);
		spare_add(&ending, features, sink->end);
	}
	if (sink->end + ending.size > sink->limit && !last)
		return false;
	if (sink->end + ending.size > sink->limit)
		ending.size = features_size;

	struct file_commit *commit = ending.failed ? NULL : calloc(1, sizeof(*commit));

	if (!commit) {
		spool_fail(sink->spool, ENOMEM);
		return true;
	}
	write_out(sink, commit, &ending);
	commit->sink = sink;
	commit->features_at = commit->piece.bytes.size;
	buf_add(&commit->piece.bytes, ending.data, features_size);
	if (commit->piece.bytes.failed)
		spool_fail(sink->spool, ENOMEM);
	commit->before = sink->header;
	sink->header.data.size = sink->end - sink->header.data.offset;
	memcpy(sink->header.features, features->present, sizeof(features->present));
	commit->after = sink->header;
	commit->final_size = sink->final_size = last ? features_end : 0;
	commit->piece.request =
		(struct loop_request){ LOOP_CALL, .data = commit->piece.bytes.data,
				       .size = commit->features_at, .offset = sink->held_at,
				       .call = commit_run };
	commit->piece.ordered = true;
	commit->piece.succeeded = commit_succeeded;
	sink->commits_pending++;
	sink->held_at = sink->end;
	sink->guard_end = features_end;
	sink->hold_end = MAX(sink->hold_end, align_up(sink->end + ending.size, sink->block));
	spool_push(sink->spool, &commit->piece);
	return true;
}

void file_sink_checkpoint(struct file_sink *sink, const struct features *features)
{
	if (!begin_commit(sink, features, false))
		return;
	/* A capture that has gone quiet gives its buffers back. */
	if (!sink->busy)
		spool_trim(sink->spool, 0);
	sink->busy = false;
}

void file_sink_finish(struct file_sink *sink, const struct features *features)
{
	if (sink->end + layout_features_size(features) > sink->limit)
		spool_fail(sink->spool, EMSGSIZE);
	else
		begin_commit(sink, features, true);
}

void file_sink_done(struct file_sink *sink)
{
	if (sink->chunk)
		spool_return_chunk(sink->spool, TAKE(sink->chunk));
	buf_done(&sink->held);
	buf_done(&sink->committed_features);
}
