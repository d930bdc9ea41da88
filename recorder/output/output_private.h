/* recorder/output/output_private.h: the output's state, for its own files. */
#pragma once
#include "recorder/output/output.h"
#include "recorder/output/place.h"
#include "recorder/output/retention.h"

struct segment {
	struct writer *writer;
	struct features features;
};

/* The steps that block on the filesystem. A chore is a set of them, done in this order. */
enum chore_step {
	CHORE_PUBLISH = 1,
	CHORE_SEAL = 2,
	CHORE_RENEW = 4,
	CHORE_TIDY = 8, /* may take long, so it is a chore of its own */
};

/* While a chore runs, it has the place and the retention to itself. */
struct chore {
	struct job job;
	unsigned steps; /* 0 while there is none */
	bool stamp;
	char *segment; /* the file that it finished, or found left by a crash */
	struct buf deleted;
	struct error failure; /* with code 0 if there was none */
};

struct output {
	struct stage stage;
	const struct output_options *options;
	struct loop *loop;
	struct hooks *hooks;
	const struct schema *schema;
	struct features features;

	struct segment *current;
	struct segment *closing; /* finishing, while `current` waits in memory for its file */
	bool published;
	bool whole_but_misplaced; /* a file was finished, but a rename or the next file failed */
	struct error failure;

	struct worker *worker;
	struct chore chore;
	struct place place;
	struct retention retention;

	struct output_totals sealed; /* of the files that are done */
	char *last_path;
};

/* Keeps the first failure, and returns its negated code. */
int output_fail(struct output *output, const struct error *err);
int output_attach(struct output *output, struct error *err);
void segment_free(struct segment *segment); /* takes NULL */
void totals_add_segment(struct output_totals *totals, const struct segment *segment);

void chore_start(struct output *output, unsigned steps);
void chore_seal(struct output *output);
void chore_make_room(struct output *output);
