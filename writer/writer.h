/* writer/writer.h: records in, one valid perf.data out.
 * The writer decides nothing: its caller says when a round ends, when to checkpoint and when to
 * finish. No call blocks, except writer_wait(). The writing goes on inside loop_wait(), on the one
 * thread that uses both. After a failure every call returns that failure. */
#pragma once
#include "common/feature_set.h"
#include "common/loop.h"
#include "common/stage.h"
#include "common/tally.h"

struct writer_options {
	bool pipe;         /* the pipe format, which is written front to back */
	int compression;   /* a zstd level, or 0 */
	bool fsync;        /* order the writes so that checkpoints outlast a power loss */
	bool patient;      /* for a source that can wait: block when the output is behind */
	uint64_t max_size; /* of the whole file; 0 for no limit */
};

struct writer;

/* `schema` and `features` are borrowed until writer_free(). The caller may change `features`
 * between calls; each checkpoint and the finish write it as it is then, and a pipe gets it at the
 * start. The writer adds EVENT_DESC, SAMPLE_TIME and COMPRESSED itself. */
int writer_new(struct loop *loop, const struct schema *schema, const struct features *features,
	       const struct writer_options *options, struct writer **ret, struct error *err);

/* Gives the writer its output, which it borrows; until then it keeps what it is handed in memory.
 * A file must be empty and open for reading and writing. `name` is for messages, and is copied. */
int writer_attach(struct writer *writer, int fd, const char *name, struct error *err);

/* The end of a chain of stages. The writer owns it. */
struct stage *writer_stage(struct writer *writer);

/* Begins the last writes. Nothing may be handed over after it. */
int writer_finish(struct writer *writer, struct error *err);

/* Runs the loop until a finish has completed. */
int writer_wait(struct writer *writer, struct error *err);

/* The records handed over so far, before compression. */
const struct tally *writer_tally(const struct writer *writer);

/* The size of the output so far; after a finish, its whole size. */
uint64_t writer_size(const struct writer *writer);

/* Waits for the writes in flight. Takes NULL. */
void writer_free(struct writer *writer);
