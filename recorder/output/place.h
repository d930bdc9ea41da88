/* recorder/output/place.h: the output's name, and the files that come and go under it.
 * The file being written is locked, which is how a second lrec is kept off it. Every call here
 * blocks, so once a capture runs they are made on a worker, one at a time. */
#pragma once
#include "common/outfile.h"

#define STAMP_DIGITS 16 /* YYYYMMDDhhmmss and hundredths, in local time, as perf names segments */

struct place {
	struct outfile file;
	int earlier_fd; /* the file that had the name before, locked until it is moved; or -1 */
	bool earlier_is_segment; /* a crash left it */
	bool borrowed; /* `file` is an empty file that was there, and has not been given up yet */
	uint64_t last_stamp; /* in hundredths of a second */
	bool sync;           /* renames must reach the disk */
};

#define PLACE_INIT                                     \
	{                                              \
		.file = OUTFILE_INIT, .earlier_fd = -1 \
	}

/* Opens a file to write, and checks all that could later stop it from taking `path`. Nothing that
 * is there changes yet. With `segments`, an unfinished file there will become one. */
int place_claim(struct place *place, const char *path, bool segments, bool sync, struct error *err);

/* Moves the earlier file away and gives its name to the new one. If the earlier file became a
 * segment, *ret_segment is its malloc'd path. An unfinished one with no samples is removed. */
int place_publish(struct place *place, char **ret_segment, struct error *err);

/* After a publish: frees the file that the earlier one replaced, which is slow if it is large. */
void place_let_go(struct place *place);

/* Closes the finished file, first renaming it with the time if `stamp`. Gives its malloc'd path,
 * or NULL if it was to be renamed and someone else has moved or deleted it. */
int place_seal(struct place *place, bool stamp, char **ret_path, struct error *err);

/* After a seal with `stamp`: makes the next file. */
int place_renew(struct place *place, struct error *err);

/* Removes a file that nothing could be written to. */
void place_discard_if_empty(struct place *place);

/* Leaves things as they were, if there was no publish. */
void place_done(struct place *place);
