/* common/reader_private.h: what the parts of the reader share. Nothing else includes this. */
#pragma once
#include <string.h>
#include <zstd.h>

#include "common/reader.h"

#define STANDARD_INPUT "standard input"

/* Holds any record, and stays in a core's cache while its records are walked. */
#define WINDOW_SIZE (256 * KIB)

/* The bytes from `at` to `end` are unread. */
struct window {
	uint8_t *data;
	size_t at, end;
};

static inline size_t window_left(const struct window *window)
{
	return window->end - window->at;
}

static inline const uint8_t *window_next(const struct window *window)
{
	return window->data + window->at;
}

static inline struct perf_event_header window_header(const struct window *window)
{
	struct perf_event_header header;

	memcpy(&header, window_next(window), sizeof(header));
	return header;
}

/* Moves the unread bytes to the front, which also aligns them. */
static inline void window_rewind(struct window *window)
{
	memmove(window->data, window_next(window), window_left(window));
	window->end -= window->at;
	window->at = 0;
}

struct inflater {
	ZSTD_DStream *stream; /* made at the first compressed record */
	ZSTD_inBuffer input;  /* leads into the raw window, which stays put while `busy` */
	struct window output;
	uint64_t offset; /* of the compressed record */
	bool busy;       /* that record may have more to give */
	bool adrift;     /* data is missing, so decoding can resume only where a frame begins */
};

struct reader {
	struct capture capture;
	struct file_header header;
	bool salvage;
	int fd;

	struct window raw;
	uint64_t offset; /* of the window's first unread byte */
	uint64_t limit;  /* where reading stops */
	uint8_t *bounce; /* for records that lie unaligned in their window */
	struct inflater inflater;

	/* The framing that opened a pipe, which reader_next() has yet to report. */
	struct reader_batch *opening;
	size_t opening_count, opening_capacity, opening_reported;

	uint64_t newest_time, newest_before_marker;
};

/* reader_input.c */

int input_attach(struct reader *reader, struct error *err);

/* Copies a stream that nothing has been taken from to a temporary file, and reads that instead. */
int input_spool(struct reader *reader, struct error *err);

/* Brings `size` bytes into the raw window, or all that there are. */
int input_fill(struct reader *reader, size_t size, struct error *err);

static inline void input_consume(struct reader *reader, size_t size)
{
	reader->raw.at += size;
	reader->offset += size;
}

/* Consumes any number of bytes, and appends them to `out` unless it is NULL. */
int input_take(struct reader *reader, uint64_t size, struct buf *out, const char *what,
	       struct error *err);

bool input_holds(const struct reader *reader, struct file_section section);

/* Replaces `out` with a section of a seekable input. */
int input_section(struct reader *reader, struct file_section section, struct buf *out,
		  const char *what, struct error *err);

/* These fill `err`, and give -EBADMSG. */
int input_cut(const struct reader *reader, uint64_t offset, const char *what, struct error *err);
int input_damaged(const struct reader *reader, uint64_t offset, struct error *err,
		  const char *format, ...) PRINTF(4, 5);

/* reader_header.c */

int header_read(struct reader *reader, struct error *err);

/* Adds the event whose attr is the `size` bytes at `bytes`. Neither array need be aligned. */
int header_add_event(struct reader *reader, const uint8_t *bytes, size_t size, const uint8_t *ids,
		     size_t id_count, struct error *err);

/* reader_pipe.c */

int pipe_read_opening(struct reader *reader, struct error *err);
bool pipe_is_header_record(uint32_t type);

/* Consumes such a record, which is whole in the raw window, and whatever belongs to it. */
int pipe_take_header_record(struct reader *reader, struct error *err);

/* reader.c */

/* Brings the next record into the raw window. Returns 1, or 0 at the end of the data. */
int reader_load_record(struct reader *reader, struct error *err);

/* reader_inflate.c */

/* Starts on the compressed record in the raw window, of which `size` bytes are there. */
int inflate_begin(struct reader *reader, size_t size, struct error *err);

/* Brings the next record into the output window. Returns 1, or 0 if that takes more input. */
int inflate_load_record(struct reader *reader, struct error *err);

/* Gives up what is half decoded, because the data that would complete it is missing. */
void inflate_abandon(struct reader *reader);
void inflate_done(struct inflater *inflater);
