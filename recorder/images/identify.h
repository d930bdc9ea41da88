/* recorder/images/identify.h: the stage after which equal mapping records mean the same image.
 * A device and an inode do not: a file is written over in place, and the next container gets the
 * last one's numbers. Where the kernel has not put a build id in an MMAP2 of code, the record waits
 * here while a worker opens its file. It leaves with the file's id, or its checksum, or if the file
 * has gone or changed, with build_id_unknown. Every other record passes at once. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"

struct identify_setup {
	const struct schema *schema; /* borrowed */
	bool kernel_asked; /* for ids. If not, its flag on a record is another profiler's doing */
	bool opens_files;  /* if not, that flag is all that the stage sees to */
	bool keeps_inodes; /* give checksums, never ids */
};

/* The caller sets `next`, and frees the stage by its `free` hook. */
int identify_stage_new(const struct identify_setup *setup, struct stage **ret, struct error *err);

/* Readable when a round would let records go on. */
int identify_stage_fd(const struct stage *stage);

/* For the end of a file: waits briefly, hands on all that is held, and repeats the last round. */
int identify_stage_catch_up(struct stage *stage, struct error *err);
