/* writer/writer.h: records in, one valid perf.data out.
 * The writer decides nothing: its caller says when a round ends, when to checkpoint and when to
 * finish. No call waits for the output unless it says so. The writing goes on inside loop_wait(),
 * on the one thread that uses both. After a failure every call returns that failure. */
#pragma once
#include "common/feature_set.h"
#include "common/loop.h"
#include "common/stage.h"
#include "common/tally.h"

struct writer_options {
	bool pipe;           /* the pipe format, which is written front to back */
	int compression;     /* a zstd level, ENCODER_LEVEL_AUTO, or 0 */
	unsigned workers;    /* that compress; 0 is 1 */
	bool fsync;          /* order the writes so that checkpoints outlast a power loss */
	bool offline;        /* for a source that can wait: block when the output is behind */
	bool waits_for_room; /* a full disk is no failure yet: see writer_needs_room() */
	uint64_t max_size;   /* of the whole file; 0 for no limit */
};

struct writer;

/* `schema` and `features` are borrowed until writer_free(). The caller may change `features`
 * between calls; each checkpoint and the finish write it as it is then, and a pipe gets it at the
 * start, and its appendix again at each of those calls if that has changed. The writer adds
 * EVENT_DESC, SAMPLE_TIME and COMPRESSED itself. */
int writer_new(struct loop *loop, const struct schema *schema, const struct features *features,
	       const struct writer_options *options, struct writer **ret, struct error *err);

/* Gives the writer its output, which it borrows; until then it keeps what it is handed in memory.
 * A file must be empty and open for reading and writing. `name` is for messages, and is copied. */
int writer_attach(struct writer *writer, int fd, const char *name, struct error *err);

/* The end of a chain of stages. The writer owns it. */
struct stage *writer_stage(struct writer *writer);

/* How many more bytes the writer should be handed before some have been written. It takes more,
 * but a source that heeds this keeps its memory under WRITER_MEMORY_CAP. */
#define WRITER_MEMORY_CAP (64 * MIB)
uint64_t writer_room(const struct writer *writer);

/* Begins to make all that was handed over readable, whatever happens to the process afterwards.
 * It does nothing while the last checkpoint is still under way. */
int writer_checkpoint(struct writer *writer, struct error *err);

/* A pipe is flushed at the end of a round, but small amounts only this often. Until they are, it
 * wants another round. */
#define WRITER_PIPE_PACE (50 * NS_PER_MS)
bool writer_wants_a_round(const struct writer *writer);

bool writer_is_checkpointing(const struct writer *writer);

/* Whether any write is in flight. */
bool writer_is_writing(const struct writer *writer);

/* Whether records have been handed over since the last checkpoint. */
bool writer_has_news(const struct writer *writer);

/* Begins the last writes. Nothing may be handed over after it. */
int writer_finish(struct writer *writer, struct error *err);

/* From now on it compresses at a fast level, whatever was asked for. */
void writer_hurry(struct writer *writer);

/* The bytes that have yet to be compressed or written. */
uint64_t writer_backlog(const struct writer *writer);

/* A number that grows whenever either makes progress. */
uint64_t writer_progress(const struct writer *writer);

/* With `waits_for_room`: whether the disk is full, so that nothing is written until one of the
 * next two calls. The second makes it the failure that it would have been. */
bool writer_needs_room(const struct writer *writer);
void writer_try_again(struct writer *writer);
void writer_stop_waiting(struct writer *writer);

/* No further write begins. */
void writer_cancel(struct writer *writer);

/* Once, after a failure that is not salvaged: takes the samples that a reader is not sure to find
 * out of the tally and the size, and counts them as left out. */
void writer_write_off(struct writer *writer);

/* Returns 1 once a finish has completed, 0 before, or the failure. That is -EMSGSIZE if the
 * features outgrew the room left for them under `max_size`, which a salvage makes. */
int writer_check(const struct writer *writer, struct error *err);

/* Runs the loop until a finish has completed. */
int writer_wait(struct writer *writer, struct error *err);

/* After a failure: blocks, and makes a finished file of the records that fit. The tally then counts
 * more than the file holds. Returns 1, 0 if its last samples may lack their sideband, or -errno if
 * no valid file could be made. */
int writer_salvage(struct writer *writer);

enum writer_fullness {
	WRITER_HAS_ROOM,
	WRITER_AT_MAX_SIZE,
	WRITER_AT_FILE_LIMIT, /* RLIMIT_FSIZE */
};

/* A full writer leaves out further samples, and can still finish. A failed one counts them too. */
enum writer_fullness writer_fullness(const struct writer *writer);
uint64_t writer_samples_left_out(const struct writer *writer);

/* For a pipe: as bits, the features that are missing because they do not fit in a record. */
uint32_t writer_features_left_out(const struct writer *writer);

/* The records written or on their way, before compression. */
const struct tally *writer_tally(const struct writer *writer);

/* The size of the output so far; after a finish, its whole size. */
uint64_t writer_size(const struct writer *writer);

/* Waits for the writes in flight. Takes NULL. */
void writer_free(struct writer *writer);
