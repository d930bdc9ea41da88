/* common/reader_inflate.h: compressed records. Their payloads form one zstd stream, which perf
 * never ends, and a record inside it may straddle several of them. */
#pragma once
#include <zstd.h>

#include "common/reader_input.h"

/* Set `source`, and zero the rest. */
struct inflater {
	const struct input *source;
	ZSTD_DStream *stream; /* made at the first compressed record */
	ZSTD_inBuffer input;  /* leads into the source's window, which stays put while `busy` */
	struct window output;
	uint64_t offset;  /* of the compressed record */
	bool busy;        /* that record may have more to give */
	bool needs_frame; /* data is missing, so decoding can resume only where a frame begins */
};

/* Starts on the compressed record in the source's window, of which `size` bytes are there. */
int inflate_begin(struct inflater *inflater, size_t size, struct error *err);

/* Brings the next record into the output window. Returns 1, or 0 if that takes more input. */
int inflate_load_record(struct inflater *inflater, struct error *err);

/* Gives up what is half decoded, because the data that would complete it is missing. */
void inflate_abandon(struct inflater *inflater);
void inflate_done(struct inflater *inflater);
