/* writer/salvage.c: finishing a file after a write to it has failed. */
#include <string.h>

#include "common/file.h"
#include "writer/encoder.h"
#include "writer/file_sink.h"
#include "writer/layout.h"

#define CUT_TRIES 8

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

/* `ending` goes at `at`, and ends the file. */
static int write_ending(struct file_sink *sink, const struct file_header *header,
			const struct buf *ending, uint64_t at)
{
	int fd = sink->spool->fd;

	if (ending->failed)
		return -ENOMEM;
	if (!header->data.size || at + ending->size > sink->limit)
		return -EFBIG;
	TRY(file_write_at(fd, ending->data, ending->size, at));
	if (sink->fsync && fdatasync(fd) < 0)
		return -errno;
	TRY(file_write_at(fd, header, sizeof(*header), 0));
	if (ftruncate(fd, (off_t)(at + ending->size)) < 0 || (sink->fsync && fdatasync(fd) < 0))
		return -errno;
	sink->header = *header;
	sink->final_size = at + ending->size;
	return 0;
}

/* Ends the data at the last record before *cut, and then with any `recent` sideband that lay after
 * it. Even if that fails, what followed may be gone, so *cut is lowered to there. */
static int end_before(struct file_sink *sink, const struct features *features,
		      const struct recent_sideband *recent, uint64_t *cut)
{
	AUTO(buf_done) struct buf ending = { 0 };
	struct file_header header = sink->committed;

	*cut = MAX(*cut, file_sink_committed_end(sink));

	bool named = recent && recent_sideband_cut(recent, cut, &ending);

	*cut = last_boundary(sink->spool->fd, file_sink_committed_end(sink), *cut);
	header.data.size = *cut + ending.size - header.data.offset;
	memcpy(header.features, features->present, sizeof(header.features));
	layout_features(&ending, features, *cut + ending.size);
	TRY(write_ending(sink, &header, &ending, *cut));
	return named;
}

/* Lowers *cut so that the sideband after it fits before `end`, unless that costs half the file. */
static bool leave_room(const struct file_sink *sink, const struct recent_sideband *recent,
		       uint64_t end, uint64_t *cut)
{
	AUTO(buf_done) struct buf sideband = { 0 };
	uint64_t at = *cut, least = MAX(file_sink_committed_end(sink), end / 2);

	for (int tries = 0; tries < CUT_TRIES && at >= least; tries++) {
		buf_clear(&sideband);
		recent_sideband_cut(recent, &at, &sideband);
		if (at + sideband.size <= end) {
			*cut = at;
			return true;
		}
		at = end - MIN(end, sideband.size);
	}
	return false;
}

int file_sink_salvage(struct file_sink *sink, const struct features *features,
		      const struct recent_sideband *recent)
{
	struct file_header bare = sink->committed;

	/* With no copy of its features to fall back on, the last checkpoint is left as it is. */
	if (sink->committed_features.failed)
		return -ENOMEM;
	memset(bare.features, 0, sizeof(bare.features));
	TRY(file_write_at(sink->spool->fd, &bare, sizeof(bare), 0));

	/* Without memory, pieces may be missing from the spool. */
	uint64_t cut = sink->spool->failure == ENOMEM ? 0 : fill_gaps(sink);
	uint64_t features_at = cut - MIN(cut, layout_features_size(features));
	int rc = end_before(sink, features, recent, &cut);

	/* What does not fit after the data takes the place of its end, where the disk has already
	 * given the space. */
	cut = MIN(cut, features_at);
	if (rc < 0 && leave_room(sink, recent, features_at, &cut))
		rc = end_before(sink, features, recent, &cut);
	if (rc < 0)
		rc = end_before(sink, features, NULL, &cut);
	if (rc < 0 && write_ending(sink, &sink->committed, &sink->committed_features,
				   file_sink_committed_end(sink)) == 0)
		return 0;
	return rc;
}
