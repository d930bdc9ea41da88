/* writer/compressor.h: turns records into COMPRESSED records, on workers.
 * With one worker a file is one zstd frame that never ends, flushed at the end of each record. With
 * several, each record is a frame. Either way, any prefix of the records can be decoded. */
#pragma once
#include <sys/uio.h>

#include "common/loop.h"
#include "common/schema.h"

/* The most that one COMPRESSED record decodes to, as the feature must state it. */
#define COMPRESSOR_LARGEST_OUTPUT (64 * KIB)

struct compressor;

/* Gets the output in order, as whole records, inside loop_wait() or compressor_wait(). `mark` is
 * the flush's, or 0. A `failure` is an errno. */
typedef void compressor_output_fn(void *context, const void *data, size_t size, int mark,
				  int failure);

int compressor_new(struct loop *loop, const struct schema *schema, int level, unsigned workers,
		   compressor_output_fn *output, void *context, struct compressor **ret,
		   struct error *err);
void compressor_free(struct compressor *compressor); /* takes NULL */

/* Copies whole records, which may come in pieces. These return 0 or -ENOMEM. */
int compressor_add(struct compressor *compressor, const struct iovec *pieces, size_t count);

/* Sends off all that was added. */
int compressor_flush(struct compressor *compressor, int mark);

/* Blocks until all that was sent off has been output. */
void compressor_wait(struct compressor *compressor);

/* The bytes added and not yet output. */
uint64_t compressor_backlog(const struct compressor *compressor);

/* The most that `size` bytes of records can grow to. */
uint64_t compressor_bound(uint64_t size);
