/* recorder/images/locate.h: finds on this host the files that a capture speaks of.
 * `cache` is the build-id cache, or NULL. Each returns a descriptor, -ESTALE if all that was found
 * is of another build, or -errno. */
#pragma once
#include "recorder/images/image_open.h"

#define VDSO_NAME "[vdso]"

/* What an image says of its debug file. The name is NULL if it says nothing. */
struct debug_link {
	const char *name;
	uint32_t checksum;
};

/* `same_kernel` lets lrec's own vDSO serve where the capture has no build id for it. */
int locate_image(const char *path, const struct image_place *place, bool same_kernel,
		 const char *cache);
int locate_debug_file(const char *path, const struct build_id *id, struct debug_link link,
		      const char *cache);

/* Replaces `out` with the path of an entry in the cache, and returns it. It is "" with no cache. */
const char *locate_in_cache(struct buf *out, const char *cache, const struct build_id *id,
			    const char *name);

struct build_id identity_build_id(const union file_identity *identity);
