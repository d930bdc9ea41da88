/* recorder/sideband/id_cache.h: perf's build-id cache, where readers look for images later.
 * An image is FOLDER/PATH/ID/NAME, and FOLDER/.build-id/ID links to its folder. These calls block.
 * One thread adds; any may ask or cancel. */
#pragma once
#include <stdatomic.h>

#include "common/elf_file.h"

#define ID_CACHE_CAP (2 * GIB)

/* Set `folder` and `cap`, and zero the rest. */
struct id_cache {
	char *folder;
	uint64_t cap;  /* nothing is added that would take it past this many bytes */
	uint64_t used; /* once measured */
	bool measured;
	atomic_bool cancelled;
};

/* `name` is what perf looks for: "elf", "vdso" or "kallsyms". */
bool id_cache_has(const struct id_cache *cache, const struct build_id *id, const char *name);

/* Copies all of `fd`, around the page cache. `path` is untrusted, and only labels the entry.
 * Returns 0, -EFBIG if the cap is in the way, or -errno. */
int id_cache_add(struct id_cache *cache, const struct build_id *id, const char *name,
		 const char *path, int fd);
