/* writer/encoder.h: one zstd stream, cut into COMPRESSED records. One thread at a time uses it.
 * Any prefix of its output can be decoded, and each record decodes to at least one byte. */
#pragma once
#include <sys/uio.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/schema.h"

/* The most that one COMPRESSED record decodes to, as the feature must state it. */
#define ENCODER_LARGEST_OUTPUT (128 * KIB)

/* At higher levels a single record can take milliseconds. */
#define ENCODER_QUICK_LEVEL_MOST 3

struct zstd_encoder;

/* A higher level while records come slowly enough for it to cost little, and otherwise 1. */
#define ENCODER_LEVEL_AUTO (-1)

struct encoder_options {
	int level;
	/* A frame runs on over many records, unless this is set. A reader has one decoder, so only
	 * framed encoders can take turns in a file. */
	bool framed;
	bool offline; /* the records' pace says nothing of the time that there is */
};

int encoder_new(const struct schema *schema, const struct encoder_options *options,
		struct zstd_encoder **ret, struct error *err);
void encoder_free(struct zstd_encoder *encoder); /* takes NULL */

/* These append the records that they complete to `out`, and return 0 or -errno. */

/* Takes whole records, which ENCODER_LEVEL_AUTO may put in another order: see sample_order.h. With
 * `flush`, it keeps nothing back. */
int encoder_add(struct zstd_encoder *encoder, const void *data, size_t size, bool flush,
		struct buf *out);

/* Takes one sample, in pieces. */
int encoder_add_pieces(struct zstd_encoder *encoder, const struct iovec *pieces, size_t count,
		       struct buf *out);

/* After the unit under way, a slow level gives way to level 1. Any thread may call this. */
void encoder_hurry(struct zstd_encoder *encoder);

/* The level in use. Any thread may call this too. */
int encoder_level(const struct zstd_encoder *encoder);

/* Whether the output must not be cut after this record, since what it holds may go on in the next.
 */
bool encoder_may_continue(const struct perf_event_header *record);

/* The bytes taken and kept back. */
size_t encoder_backlog(const struct zstd_encoder *encoder);

/* The time that compressing has taken since the last call. */
uint64_t encoder_take_busy_ns(struct zstd_encoder *encoder);

/* The most that `size` bytes of records can grow to. */
uint64_t encoder_bound(uint64_t size);
