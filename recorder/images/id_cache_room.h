/* recorder/images/id_cache_room.h: how much a build-id cache holds, and making room in it, for
 * id_cache.c. These calls walk the whole cache, and follow no link below it. */
#pragma once
#include "common/base.h"

#define CACHE_ENTRY_MODE 0600 /* tells lrec's own copies from perf's */

uint64_t id_cache_measure(const char *folder);

struct cache_eviction {
	uint64_t images, bytes_left;
};

/* Deletes lrec's copies of images, the oldest first, until `needed` bytes are free, and then those
 * that fit in `spare` more. Deletes nothing if that cannot be reached. */
struct cache_eviction id_cache_evict(const char *folder, uint64_t needed, uint64_t spare);
