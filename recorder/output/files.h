/* recorder/output/files.h: the steps between files that block on the filesystem, run on a worker.
 * A file that is finished goes to the keeper. A step that finds the disk full has it make room. */
#pragma once
#include "common/loop.h"
#include "recorder/output/keeper.h"
#include "recorder/output/place.h"

enum file_step {
	FILE_IDLE,
	FILE_PUBLISH,   /* gives the first file its name */
	FILE_SEAL,      /* closes the last file */
	FILE_SWITCH,    /* closes a file, and makes the next */
	FILE_MAKE_ROOM, /* deletes one old segment, or fails with ENOSPC */
	FILE_TIDY,      /* the keeper's. It follows the first three, and each hook, by itself */
};

/* `path` is that of the file that was closed, or NULL. `failure` has code 0 if there was none.
 * Returns whether the capture goes on. */
typedef bool file_step_fn(void *context, enum file_step step, const char *path,
			  const struct error *failure);

/* Set the first four members, and zero the rest. While a step runs, the worker has the rest. */
struct files {
	const struct output_options *options;
	struct hooks *hooks;
	file_step_fn *step_done;
	void *context;

	struct loop *loop;
	struct worker *worker;
	enum file_step step;
	bool published, tidy_wanted;
	struct keeper keeper;

	struct job job;
	struct place place;
	bool stamp;
	char *segment; /* the file that the step finished, or found left by a crash */
	struct error failure;
};

/* Claims the output's name. It blocks. On failure too, call files_done(). */
int files_open(struct files *files, struct loop *loop, struct error *err);
void files_done(struct files *files);

/* No step may be under way. */
void files_start(struct files *files, enum file_step step);

/* Blocks until none is. */
void files_wait(struct files *files);
