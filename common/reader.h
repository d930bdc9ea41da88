/* common/reader.h: the one reader of perf.data, in the file format and the pipe format.
 * It streams: memory follows the header and the features, never the amount of data. All input is
 * untrusted, and every complaint about it gives the offset. One thread uses a reader. */
#pragma once
#include "common/appendix.h"
#include "common/record.h"
#include "common/stage.h"

enum reader_flags {
	/* Open whatever still has its events, and step over compressed data that does not decode.
	 * The caller finds the sound stretches of the file, and names each to reader_seek(). */
	READER_SALVAGE = 1,

	/* The data is unlikely to be wanted, so none is read ahead. */
	READER_HEADER_ONLY = 2,

	/* A pipe that is cut inside a record of its data ends before that record, as for perf. */
	READER_TO_CUT = 4,
};

enum table_state {
	TABLE_WHOLE,
	TABLE_ABSENT, /* the header lists no features */
	TABLE_CUT,    /* salvage only: the file ends early, and the features before that are kept */
	TABLE_BAD,    /* salvage only: it does not check out, and nothing was taken from it */
};

/* What is known of the input. A pipe's features can grow, and its size is final, at its end. */
struct capture {
	char *name;           /* for messages */
	struct schema schema; /* an event that the input does not name is `unnamed` */
	struct features features;
	bool pipe;      /* the pipe format, wherever it is stored */
	bool seekable;  /* `size` is known from the start */
	bool attrs_cut; /* an attr uses bytes past ATTR_SIZE_MAX, which were left out */
	uint64_t size;
	struct file_section data; /* as the header has it; in a pipe, an offset and no size */
	enum table_state table;
	enum appendix_state appendix;
	uint64_t feature_bytes;   /* the table, the bodies and the appendix */
	uint64_t trailing_bytes;  /* past all that the header points to, as in an unfinished file */
	uint64_t undecoded_bytes; /* compressed data that gave no whole record */
	uint64_t cut_bytes;       /* of the record that READER_TO_CUT left out */
	uint64_t text_bytes;      /* a recorder's messages, after the last record of a pipe */
	uint64_t features_overwritten[FEATURE_BITS / 64]; /* by the attrs, so they are left out */
};

/* Either a batch as record.h defines it, or one record that only frames the others. */
struct reader_batch {
	const void *data; /* lent until the next call */
	size_t size;      /* 0 for framing */

	/* 0, or the type of a record that the reader has dealt with: FINISHED_ROUND, COMPRESSED,
	 * COMPRESSED2, AUXTRACE, or a pipe's HEADER_ATTR, HEADER_FEATURE or HEADER_TRACING_DATA. */
	uint32_t framing;

	bool inflated;   /* it came out of the compressed record at `offset` */
	uint64_t offset; /* in the input */

	/* The bytes as they were written. This differs from `size` for framing, and for a record
	 * that had to be padded, which comes in a batch of its own. */
	uint64_t stored_size;
};

struct reader;

/* These read all that precedes the data, and a file's features. "-" is standard input. The file
 * format needs seeking, so from a pipe it is first copied to an unnamed file in $TMPDIR. */
int reader_open(const char *path, unsigned flags, struct reader **ret, struct error *err);
int reader_open_fd(int fd, const char *name, unsigned flags, struct reader **ret,
		   struct error *err); /* borrows `fd` */

void reader_free(struct reader *reader); /* takes NULL */

static inline void reader_release(struct reader **reader)
{
	reader_free(*reader);
}

/* The reader owns it. The caller may rename events and change features. */
struct capture *reader_capture(struct reader *reader);

/* Returns 1 with the next batch, or 0 at the end. */
int reader_next(struct reader *reader, struct reader_batch *ret, struct error *err);

/* Hands the next batch, or the end of a round, to `stage`. Returns 1, or 0 at the end of the data,
 * where the flush is left to the caller. AUX traces are refused. */
int reader_feed(struct reader *reader, struct stage *stage, struct error *err);

/* Feeds all the data to `stage`, and flushes it. */
int reader_run(struct reader *reader, struct stage *stage, struct error *err);

/* Before any batch is taken: goes through all the data and back, which makes the appendix final.
 * Gives the times of the first and last samples, or 0. A stream is first copied to $TMPDIR. */
int reader_look_ahead(struct reader *reader, uint64_t *ret_first, uint64_t *ret_last,
		      struct error *err);

/* The offset of the first byte that is still to be read. */
uint64_t reader_offset(const struct reader *reader);

/* For salvage: the input, which can be read at any offset, and the next stretch to be read. */
int reader_fd(const struct reader *reader);
void reader_seek(struct reader *reader, struct file_section stretch);

/* For salvage: takes the features from a table at `offset`, if it has the header's features and its
 * bodies follow it, without a gap, to the end of the file or, if `may_trail`, to anywhere.
 * Returns whether it did. */
bool reader_adopt_table(struct reader *reader, uint64_t offset, bool may_trail);

static inline bool record_type_is_compressed(uint32_t type)
{
	return type == RECORD_COMPRESSED || type == RECORD_COMPRESSED2;
}

/* Whether any recorder could have written this header. */
static inline bool record_header_is_sane(struct perf_event_header header)
{
	/* Types are handed out in order, so this leaves room for those of later versions. */
	return header.type - 1 < 2 * RECORD_USER_FIRST - 1 && header.size >= sizeof(header) &&
	       (header.size % 8 == 0 || header.type >= RECORD_USER_FIRST);
}
