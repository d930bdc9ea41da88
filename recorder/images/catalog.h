/* recorder/images/catalog.h: what a capture says of its images besides their mappings: the build id
 * of each path, and the kernel that it ran on. One thread uses a catalog. */
#pragma once
#include "common/feature_set.h"
#include "common/hashmap.h"
#include "recorder/images/image.h"

/* A zeroed one is empty. */
struct image_catalog {
	const char *cache;   /* borrowed, or NULL */
	uint64_t written_at; /* the capture was, by the wall clock, or 0 */
	bool same_kernel;    /* its release is this host's */
	struct hashmap ids;  /* by the hash of a path */
};

/* Empties the list of ids. */
void image_catalog_done(struct image_catalog *catalog);

/* From a capture's features, or from a pipe's HEADER_BUILD_ID. Each returns 0 or -ENOMEM. */
int image_catalog_read_features(struct image_catalog *catalog, const struct features *features);
int image_catalog_read_record(struct image_catalog *catalog,
			      const struct perf_event_header *record);

/* The listed id of a path, or one of size 0. */
struct build_id image_catalog_id(const struct image_catalog *catalog, const char *path);

/* As image_ref_make(), with all that the catalog adds. A mapping's own id wins over its path's. */
struct image_ref image_catalog_ref(const struct image_catalog *catalog, const char *path,
				   uint16_t misc, const union file_identity *identity);
