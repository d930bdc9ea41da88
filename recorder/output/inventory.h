/* recorder/output/inventory.h: the segments of one output that are on the disk, by age.
 * The folder is listed once, and inotify tells what changes after that, so keeping up costs the
 * same for any number of segments. Every call here blocks. */
#pragma once
#include <limits.h>
#include <sys/queue.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/hashmap.h"

struct stored_segment {
	TAILQ_ENTRY(stored_segment) by_age;
	uint64_t stamp; /* the digits that end its name */
	uint64_t modified_ns, size;
	bool unshipped; /* it awaits a hook that succeeds */
	bool listed;
};

TAILQ_HEAD(segment_list, stored_segment);

struct inventory {
	char *prefix;    /* the output's path and a dot */
	bool uses_marks; /* a segment is unshipped unless its file is marked */
	bool remote;     /* other machines can change the folder, unseen by inotify */
	int changes_fd;  /* inotify, or -1: then each refresh lists the folder */
	bool stale;      /* the next one must */

	struct hashmap by_stamp;
	struct segment_list unshipped, others; /* each oldest first */
	uint64_t bytes, unshipped_count;
	struct buf vanished; /* stamps of the unshipped ones that something else has removed */
};

struct segment_path {
	char text[PATH_MAX + 32];
};

/* It starts empty, until the first refresh. On failure too, call inventory_done(), which also
 * takes a zeroed struct. */
int inventory_open(struct inventory *inventory, const char *output_path, bool uses_marks,
		   struct error *err);
void inventory_done(struct inventory *inventory);

/* Catches up with the folder. A failure leaves what was known, and the next call tries again. */
int inventory_refresh(struct inventory *inventory, struct error *err);

struct segment_path inventory_folder(const struct inventory *inventory);
struct segment_path inventory_path(const struct inventory *inventory, uint64_t stamp);

/* The stamp in a segment's path, or 0 if that is no segment of this output. */
uint64_t inventory_stamp(const struct inventory *inventory, const char *path);

static inline struct stored_segment *inventory_find(const struct inventory *inventory,
						    uint64_t stamp)
{
	return hashmap_get(&inventory->by_stamp, stamp);
}

bool segment_is_older(const struct stored_segment *a, const struct stored_segment *b);

/* In memory only. */
void inventory_set_unshipped(struct inventory *inventory, struct stored_segment *segment,
			     bool unshipped);

/* Marks the file as shipped, for later runs. Returns 0 or -errno. */
int inventory_mark(const struct inventory *inventory, uint64_t stamp);

/* Deletes the file and frees `segment`. Returns 1, or 0 if the file had gone already, or -errno,
 * which leaves both. */
int inventory_delete(struct inventory *inventory, struct stored_segment *segment);
