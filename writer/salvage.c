/* writer/salvage.c: finishing a file after a write to it has failed. */
#include <string.h>

#include "common/file.h"
#include "writer/encoder.h"
#include "writer/file_sink.h"
#include "writer/layout.h"

/* Writes what it can of bytes that lie before *good_end, and lowers that to the first that fails.
 */
static void rewrite(int fd, const uint8_t *data, size_t size, uint64_t offset, uint64_t *good_end)
{
	for (uint64_t at = offset; at < MIN(offset + size, *good_end);) {
		ssize_t put = pwrite(fd, data + (at - offset), MIN(offset + size, *good_end) - at,
				     (off_t)at);

		if (put <= 0)
			*good_end = at;
		else
			at += (uint64_t)put;
	}
}

/* Writes all that is still in memory, up to `good_end`. Returns where the unbroken data ends. */
static uint64_t rewrite_all(const struct file_sink *sink, uint64_t good_end)
{
	const struct spool *spool = sink->spool;

	for (const struct spool_piece *piece = spool->first; piece; piece = piece->next) {
		for (size_t i = 0; i < ARRAY_SIZE(piece->leading); i++)
			rewrite(spool->fd, piece->leading[i].bytes.data,
				piece->leading[i].bytes.size, piece->leading[i].offset, &good_end);
		if (piece->request.kind != LOOP_RESERVE)
			rewrite(spool->fd, piece->request.data, piece->request.size,
				piece->request.offset, &good_end);
	}
	rewrite(spool->fd, sink->held.data, sink->held.size, sink->held_at, &good_end);
	rewrite(spool->fd, sink->chunk, sink->chunk_used, sink->end - sink->chunk_used, &good_end);
	return good_end;
}

/* Writes finish in any order, so later data, or space reserved for it, may have taken the room that
 * earlier data needs. The file is cut back, a sixteenth of the gap at a time, until it is whole. */
static uint64_t fill_gaps(const struct file_sink *sink)
{
	int fd = sink->spool->fd;
	uint64_t top = MIN(sink->end, sink->limit);
	uint64_t good_end = rewrite_all(sink, top);

	if (sink->spool->failure != ENOSPC && sink->spool->failure != EDQUOT)
		return good_end;
	top = MIN(top, (uint64_t)lseek(fd, 0, SEEK_END));
	while (good_end < top && ftruncate(fd, (off_t)top) == 0) {
		good_end = rewrite_all(sink, top);
		top -= MIN(MAX((top - good_end) / 16, (uint64_t)sink->block), top - good_end);
	}
	return good_end;
}

/* The last record boundary from `at`, which is one, up to `end`. */
static uint64_t last_boundary(int fd, uint64_t at, uint64_t end)
{
	uint8_t window[16 * KIB];
	uint64_t window_at = 0, window_end = 0, boundary = at;
	struct perf_event_header header;

	for (; at + sizeof(header) <= end; at += header.size) {
		if (at + sizeof(header) > window_end) {
			window_at = at;
			window_end = MIN(at + sizeof(window), end);
			if (file_read_at(fd, window, window_end - at, at) < 0)
				break;
		}
		memcpy(&header, window + (at - window_at), sizeof(header));
		if (header.size < sizeof(header) || at + header.size > end)
			break;
		if (!encoder_may_continue(&header))
			boundary = at + header.size;
	}
	return boundary;
}

static int write_ending(const struct file_sink *sink, const struct file_header *header,
			const struct buf *features)
{
	uint64_t at = header->data.offset + header->data.size;
	int fd = sink->spool->fd;

	if (features->failed)
		return -ENOMEM;
	if (!header->data.size || at + features->size > sink->limit)
		return -EFBIG;
	TRY(file_write_at(fd, features->data, features->size, at));
	if (sink->fsync && fdatasync(fd) < 0)
		return -errno;
	TRY(file_write_at(fd, header, sizeof(*header), 0));
	if (ftruncate(fd, (off_t)(at + features->size)) < 0 || (sink->fsync && fdatasync(fd) < 0))
		return -errno;
	return 0;
}

/* Ends the data at the last record that leaves `room` bytes before `good_end`. */
static int end_before(struct file_sink *sink, const struct features *features, uint64_t good_end,
		      uint64_t room)
{
	AUTO(buf_done) struct buf ending = { 0 };
	struct file_header header = sink->committed;
	uint64_t at = header.data.offset + header.data.size;

	if (good_end > room)
		at = last_boundary(sink->spool->fd, at, good_end - room);
	header.data.size = at - header.data.offset;
	memcpy(header.features, features->present, sizeof(header.features));
	layout_features(&ending, features, at);
	TRY(write_ending(sink, &header, &ending));
	sink->header = header;
	sink->final_size = at + ending.size;
	return 0;
}

int file_sink_salvage(struct file_sink *sink, const struct features *features)
{
	struct file_header bare = sink->committed;
	int fd = sink->spool->fd;

	/* With no copy of its features to fall back on, the last checkpoint is left as it is. */
	if (sink->committed_features.failed)
		return -ENOMEM;
	memset(bare.features, 0, sizeof(bare.features));
	TRY(file_write_at(fd, &bare, sizeof(bare), 0));

	/* Without memory, pieces may be missing from the spool. */
	uint64_t good_end = sink->spool->failure == ENOMEM ? 0 : fill_gaps(sink);
	/* If the features do not fit after the data, they take the place of its end, where the
	 * disk has already given the space. */
	int rc = end_before(sink, features, good_end, 0);

	if (rc < 0)
		rc = end_before(sink, features, good_end, layout_features_size(features));
	if (rc < 0 && write_ending(sink, &sink->committed, &sink->committed_features) == 0) {
		sink->header = sink->committed;
		sink->final_size =
			bare.data.offset + bare.data.size + sink->committed_features.size;
		return 0;
	}
	return rc;
}
