/* recorder/commands/inspect/rewrite.h: what `prune` and `repair` share: a reader, the caller's
 * stages, and a writer whose file appears only when it is complete. There is one rewrite in a
 * process. */
#pragma once
#include "common/outfile.h"
#include "common/reader.h"
#include "recorder/cli/option.h"
#include "recorder/output/output_options.h"
#include "writer/writer.h"

struct rewrite_options {
	const char *output;
	struct compression_choice compression; /* by default, the input's */
	bool quiet;
};

extern const struct option_group rewrite_option_group;

struct rewrite {
	struct reader *reader;
	struct capture *capture;
	struct outfile out;
	struct loop *loop;
	struct writer *writer;
	struct stage filter; /* right before the writer */
	struct stage *first; /* of the chain, which the rewrite frees; stages join at the front */
	struct compression_choice compression;
	uint64_t next_progress_ns;
};

#define REWRITE_INIT                \
	{                           \
		.out = OUTFILE_INIT \
	}

/* Opens the input that is left on the command line, and the output. `flags` are the reader's. */
int rewrite_open(struct rewrite *rewrite, const struct rewrite_options *options, int argc,
		 char **argv, int first, unsigned flags, struct error *err);

/* Makes the writer, with the capture's events and features as they are now. `schema` may replace
 * the capture's, for stages that change the shape of samples; it is borrowed. */
int rewrite_begin(struct rewrite *rewrite, const struct schema *schema, struct error *err);

/* Feeds the chain until the reader has no more, and shows progress on a terminal. */
int rewrite_feed(struct rewrite *rewrite, struct error *err);

/* Flushes the chain, and puts the output in its place. */
int rewrite_commit(struct rewrite *rewrite, struct error *err);
void rewrite_done(struct rewrite *rewrite);
