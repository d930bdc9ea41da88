/* recorder/symbols/jit_map.h: /tmp/perf-PID.map, where a runtime lists the code that it makes.
 * A line is START SIZE NAME. Lines are appended and have no time, so an address that was freed and
 * used again is in several. The file is an untrusted user's, as is all of its folder.
 * These calls block. One thread at a time uses a map. */
#pragma once
#include <sys/types.h>

#include "recorder/symbols/code_list.h"

#define JIT_MAP_TAIL 64

struct jit_map {
	struct code_list code; /* a later line has a higher order, which is below 2^32 */
	size_t bad_lines, first_bad_line;

	/* Where it is, and whose. */
	int folder;
	uint32_t inner_pid;  /* as the process knows itself */
	bool contained;      /* so lrec's own /tmp/perf-PID.map is not its map */
	uint64_t started_at; /* the process, by the wall clock; or 0 if it is not known */
	uid_t owners[2];     /* that may have written it beside root, if that is known */

	/* The file, once it has been found. */
	int fd;
	uint64_t inode;
	uint64_t created_at, written_at; /* by the wall clock; the first may be 0 */
	uint64_t offset, lines;          /* read so far */
	uint32_t order;
	uint8_t tail[JIT_MAP_TAIL]; /* what came last, which tells a file that is written anew */
	struct buf partial;
};

#define JIT_MAP_INIT                   \
	{                              \
		.folder = -1, .fd = -1 \
	}

/* Takes hold of /tmp as a running process sees it. The map need not be there yet, and can be read
 * when the process and its container have gone. Returns 0 or -errno. */
int jit_map_locate(struct jit_map *map, uint32_t pid);

/* The same for lrec's own /tmp, with nothing known of the process. */
int jit_map_locate_here(struct jit_map *map, uint32_t pid);

/* Reads the whole lines that are new. `cap` bounds both the file and the memory that it takes.
 * Returns 0, -ENOENT if there is no map yet, or another -errno, after which the list is empty. */
int jit_map_update(struct jit_map *map, uint64_t cap);

/* Takes a last line that has no end, from a map that will not grow. Returns 0 or -ENOMEM. */
int jit_map_finish(struct jit_map *map);

/* Why an update failed, in words that can follow "since". */
const char *jit_map_refusal(int rc);

void jit_map_done(struct jit_map *map);
