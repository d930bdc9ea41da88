/* recorder/profile/capture_set.h: the captures that a command is to read: files and whole folders,
 * less those that their headers show to be of another time or host. One bad file among several is
 * left out with a warning. */
#pragma once
#include "common/reader.h"
#include "recorder/host/containers.h"
#include "recorder/profile/window.h"

struct word_list {
	char **items;
	size_t count, capacity;
};

/* Zeroed means all. */
struct file_choice {
	struct time_request time;
	struct word_list hosts;  /* patterns, of which one must match */
	struct word_list labels; /* KEY=PATTERN, of which all must */
	bool with_names;         /* collect those of pods and containers */
	bool to_cut;             /* read a lone pipe capture up to a cut, rather than refuse it */
};

struct capture_file {
	char *path;
	bool in_folder;
	struct reader *stream; /* one that cannot be opened again */
	bool passed_over;      /* by the choice */
	char *trouble;         /* why it was left out, or not read to its end; or NULL */

	char *host;
	bool has_wall_clock, has_span;
	uint64_t wall_offset;  /* the wall clock less the samples' clock */
	struct time_span span; /* of its samples, on their clock */
};

/* Set `choice`, and zero the rest. */
struct capture_set {
	const struct file_choice *choice;
	struct capture_file *files;
	size_t count, capacity;
	bool has_folder;

	struct pod_names
		names; /* from all files, since one may know what another learnt too late */
	struct time_span window;
	bool window_is_wall;
	bool window_floats; /* it counts from the first sample, which only reading will show */

	struct buf warnings; /* strings, one after another */
	struct error first_failure;
	size_t read_count, bad_count;
};

/* Adds a file, "-", or every capture in and below a folder. */
int capture_set_add(struct capture_set *set, const char *path, struct error *err);

/* May fail with -EBADMSG or -ENODATA for a fault of that file alone. */
typedef int capture_read_fn(void *context, const struct capture_file *file, struct reader *reader,
			    struct error *err);

/* Calls `read` for each file that is chosen. Fails if no file is sound. */
int capture_set_read(struct capture_set *set, capture_read_fn *read, void *context,
		     struct error *err);

/* The window on the clock of the file's samples, unless it floats. */
struct time_span capture_set_window(const struct capture_set *set, const struct capture_file *file);

/* Appends a sentence on the time that the files cover, if their headers have told. */
void capture_set_describe(const struct capture_set *set, struct buf *out);

void capture_set_done(struct capture_set *set);
