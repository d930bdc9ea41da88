/* common/reader_input.h: the reader's source of bytes: a file or a stream, seen through a window.
 */
#pragma once
#include <string.h>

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

struct input {
	struct capture *capture; /* for its name, and to be told its size */
	bool salvage;
	bool ends_at_cut;
	int fd;
	struct window raw;
	uint64_t offset; /* of the window's first unread byte */
	uint64_t limit;  /* where reading stops */
	bool small_reads;
	struct buf appendix_pieces; /* of a pipe */
	bool appendix_is_final;
};

/* Set `capture` and `salvage` first. It borrows `fd`. On failure too, call input_done(). */
int input_attach(struct input *input, int fd, struct error *err);
void input_done(struct input *input);

/* Copies the rest of a stream to a temporary file, and reads that instead. */
int input_spool(struct input *input, struct error *err);
void input_seek(struct input *input, struct file_section stretch);

/* Brings `size` bytes into the window, or all that there are. */
int input_fill(struct input *input, size_t size, struct error *err);

/* Brings the next record into the window. Returns 1, or 0 at the end of the data. */
int input_load_record(struct input *input, struct error *err);

static inline void input_consume(struct input *input, size_t size)
{
	input->raw.at += size;
	input->offset += size;
}

/* Consumes any number of bytes, and appends them to `out` unless it is NULL. */
int input_take(struct input *input, uint64_t size, struct buf *out, const char *what,
	       struct error *err);

bool input_holds(const struct input *input, struct file_section section);

/* Replaces `out` with a section of a seekable input. */
int input_section(struct input *input, struct file_section section, struct buf *out,
		  const char *what, struct error *err);

/* These fill `err`, and give -EBADMSG. */
int input_cut(const struct input *input, uint64_t offset, const char *what, struct error *err);
int input_damaged(const struct input *input, uint64_t offset, struct error *err, const char *format,
		  ...) PRINTF(4, 5);
