/* recorder/images/debuginfod.h: files from debuginfod servers. Fetching puts a file in the client's
 * cache, where image.h finds it. Only debuginfod_fetch() reaches the network. */
#pragma once
#include "common/error.h"
#include "common/image_id.h"

#define DEBUGINFOD_URLS "DEBUGINFOD_URLS" /* the variable that lists the servers */

enum debuginfod_kind {
	DEBUGINFOD_DEBUGINFO,
	DEBUGINFOD_EXECUTABLE,
	DEBUGINFOD_SOURCE,
};

extern const char *const debuginfod_kind_names[];

/* Puts the cache's folder in `out`, as libdebuginfod chooses it. Returns whether there is one. */
bool debuginfod_cache(struct buf *out);

/* `total` is 0 if it is not known. A NULL `name` ends the transfer. */
typedef void debuginfod_progress_fn(const char *name, uint64_t done, uint64_t total);

struct debuginfod {
	struct debuginfod_client *client; /* NULL if nothing is to be fetched */
	debuginfod_progress_fn *progress;
	const char *name; /* of what is being fetched */
};

int debuginfod_open(struct debuginfod *servers, debuginfod_progress_fn *progress,
		    struct error *err);
void debuginfod_done(struct debuginfod *servers);

/* `name` is what to call the file, and for a source its path. Returns a descriptor, -ENOENT if no
 * server has it, or -errno. */
int debuginfod_fetch(struct debuginfod *servers, enum debuginfod_kind kind,
		     const struct build_id *id, const char *name);
