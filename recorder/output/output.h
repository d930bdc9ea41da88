/* recorder/output/output.h: the end of a live capture's stages: one writer after another, each on
 * its own file. Only output_open() and output_salvage() block. A failure is kept, and is returned
 * by every later call. */
#pragma once
#include "recorder/output/keeper.h"
#include "writer/writer.h"

struct output;

/* Claims the output's name, and changes nothing under it yet. `options` and `hooks` are borrowed.
 */
int output_open(const struct output_options *options, struct loop *loop, struct hooks *hooks,
		struct output **ret, struct error *err);
void output_free(struct output *output); /* takes NULL */

/* Makes the first writer. `schema` is borrowed, and `features` is copied for each file. */
int output_start(struct output *output, const struct schema *schema,
		 const struct features *features, struct error *err);

struct stage *output_stage(struct output *output);

/* The features of the file being written, which the caller may change. */
struct features *output_features(struct output *output);

/* The writer of that file. */
struct writer *output_writer(const struct output *output);

/* The recording has really begun: the earlier file may move, and a pipe may be written. */
void output_publish(struct output *output);

/* Moves things on. Call it after each loop_wait(). */
int output_tend(struct output *output, struct error *err);

/* Whether no publish, switch or finish is under way. */
bool output_is_settled(const struct output *output);

/* Whether a finished file still has work to come: its hook, or what follows that. */
bool output_is_shipping(const struct output *output);

/* These need a settled output. Each finishes the current file; a switch begins the next. */
int output_switch(struct output *output, struct error *err);
int output_finish(struct output *output, struct error *err);

/* Whether the file has its name, or the pipe is being written. */
bool output_is_published(const struct output *output);

/* Whether any write is in flight. */
bool output_is_writing(const struct output *output);

enum salvage {
	SALVAGE_FAILED,
	SALVAGE_LACKS_SIDEBAND, /* the file is valid, but its last samples may be misnamed */
	SALVAGE_WHOLE,
};

/* After a failure, with no write in flight: finishes the file with what fitted. */
enum salvage output_salvage(struct output *output);

/* These five are as the writer's calls of the same name, over all writers. */
void output_hurry(struct output *output);
uint64_t output_backlog(const struct output *output);
uint64_t output_progress(const struct output *output); /* changes, but need not grow */
void output_cancel(struct output *output);
void output_write_off(struct output *output);

/* As writer_room(), over all writers. */
uint64_t output_room(const struct output *output);

struct output_totals {
	struct tally tally;           /* of what the files hold, or soon will */
	uint64_t bytes;               /* of all files */
	uint64_t samples_not_written; /* drained, but past a size limit, or a failed or stalled
					 write */
	uint64_t segments;
	uint64_t other_bytes; /* on the disk under the output's own name */
	struct segment_figures stored;
	const char *last_path; /* the newest file's; valid until the next call on the output */
};

/* Returns 0 or -ENOMEM. Free the result with tally_done(&ret->tally). */
int output_totals(const struct output *output, struct output_totals *ret);
