/* writer/compressor.h: decides which thread compresses, and keeps the output in order.
 * Handing records to a worker costs a copy and two wake-ups, which is as much as a fast level of
 * zstd takes itself. So the caller's own thread compresses while that needs little of its time,
 * and workers take over when it needs more. */
#pragma once
#include "common/loop.h"
#include "writer/encoder.h"

struct compressor;

/* Gets the output in order, as whole records, inside loop_wait() or any call below. `mark` is the
 * flush's, or 0. A `failure` is an errno. */
typedef void compressor_output_fn(void *context, const void *data, size_t size, int mark,
				  int failure);

struct compressor_options {
	int level;
	unsigned workers;  /* 0 is 1 */
	bool workers_only; /* for a caller that is never idle */
	compressor_output_fn *output;
	void *context;
};

int compressor_new(struct loop *loop, const struct schema *schema,
		   const struct compressor_options *options, struct compressor **ret,
		   struct error *err);
void compressor_free(struct compressor *compressor); /* takes NULL */

/* Takes whole records in one piece, or one sample in several. These return 0 or -ENOMEM. */
int compressor_add(struct compressor *compressor, const struct iovec *pieces, size_t count);

/* Sends off all that was added. */
int compressor_flush(struct compressor *compressor, int mark);

/* See encoder_hurry(). */
void compressor_hurry(struct compressor *compressor);

int compressor_level(const struct compressor *compressor);

/* Whether anything that was sent off has yet to be output. */
bool compressor_is_busy(const struct compressor *compressor);

/* Blocks until nothing has. */
void compressor_wait(struct compressor *compressor);

/* The bytes added and not yet output. */
uint64_t compressor_backlog(const struct compressor *compressor);
