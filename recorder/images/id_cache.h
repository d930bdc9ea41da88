/* recorder/images/id_cache.h: perf's build-id cache, where readers look for images later.
 * An image is FOLDER/PATH/ID/NAME, and FOLDER/.build-id/ID links to its folder. These calls block,
 * and any thread may make them. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "common/elf_file.h"

#define ID_CACHE_CAP (2 * GIB)

struct id_cache {
	uint64_t cap;          /* nothing is added that would take it past this many bytes */
	atomic_bool cancelled; /* the owner sets this to end the copies */

	pthread_mutex_t lock; /* guards these two */
	uint64_t used;        /* with the copies under way */
	bool measured;

	char folder[];
};

/* Touches no file. Gives NULL without memory. */
struct id_cache *id_cache_new(const char *folder, uint64_t cap);
void id_cache_free(struct id_cache *cache); /* takes NULL */

/* `name` is what perf looks for: "elf", "vdso" or "kallsyms". */
bool id_cache_has(const struct id_cache *cache, const struct build_id *id, const char *name);

/* Copies all of `fd`, around the page cache. `path` is untrusted, and
 * only labels the entry. Returns 0, -EFBIG if the cap is in the way, or -errno. */
int id_cache_add(struct id_cache *cache, const struct build_id *id, const char *name,
		 const char *path, int fd);
