/* recorder/images/id_cache.h: perf's build-id cache, where readers look for images later.
 * An image is FOLDER/PATH/ID/NAME, and FOLDER/.build-id/ID links to its folder. These calls block,
 * and any thread may make them. */
#pragma once
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/image_id.h"

#define ID_CACHE_CAP (2 * GIB)

/* The names in an entry's folder. */
enum cache_entry {
	CACHE_ELF,
	CACHE_DEBUG,
	CACHE_VDSO,
	CACHE_KALLSYMS,
	CACHE_CODE, /* the image, where "elf" is a debug file. perf does not look for it */
};

/* Puts `given`, or for NULL ~/.debug, in `out`, and returns it. Gives NULL if there is neither. */
const char *id_cache_folder(struct buf *out, const char *given);

struct id_cache_path {
	char text[PATH_MAX];
};

/* Where an entry is, or would be. */
struct id_cache_path id_cache_path(const char *folder, const struct build_id *id,
				   enum cache_entry entry);

/* For adding to it. */
struct id_cache {
	uint64_t cap;          /* nothing is added that would take it past this many bytes */
	bool evicts;           /* the images that were needed longest ago make room */
	atomic_bool cancelled; /* the owner sets this to end the copies */
	_Atomic uint64_t evictions;

	pthread_mutex_t lock; /* guards these */
	uint64_t used;        /* with the copies under way */
	uint64_t under_way;
	bool measured;

	char folder[];
};

/* Touches no file. Gives NULL without memory. */
struct id_cache *id_cache_new(const char *folder, uint64_t cap, bool evicts);
void id_cache_free(struct id_cache *cache); /* takes NULL */

/* For CACHE_ELF, a debug file does not count. An entry that is asked for is the last to be evicted.
 */
bool id_cache_has(const struct id_cache *cache, const struct build_id *id, enum cache_entry entry);

/* Copies all of `fd`, around the page cache. Nothing that is there is ever replaced, bar a link
 * that leads nowhere. `path` is untrusted, and only labels the entry. Returns 0, -EFBIG if the cap
 * is in the way, or -errno. */
int id_cache_add(struct id_cache *cache, const struct build_id *id, enum cache_entry entry,
		 const char *path, int fd);
