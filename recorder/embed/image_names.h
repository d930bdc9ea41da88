/* recorder/embed/image_names.h: the names in images.
 * A new image is opened at once and held for a while, since its container may be gone before a
 * sample shows that it is needed. Only then is it read, once for each build id and path. */
#pragma once
#include "recorder/embed/naming.h"
#include "recorder/tasks/mappings.h"

/* A file as mappings name it. Several may have one build. */
struct image_site;

/* Set the first three, and zero the rest. */
struct image_names {
	struct naming *naming;
	const char *cache;   /* for debug files; or NULL */
	uint64_t started_at; /* by the wall clock */

	struct hashmap sites;  /* by the key of a mapped_file */
	struct hashmap builds; /* by their key in the section */
	struct hashmap active; /* the sites that hold or wait for something */
	bool said_full;
};

/* A process has mapped a file as code. Returns whether that is new. */
bool image_names_meet(struct image_names *images, uint32_t pid, const struct mapping *mapping);

/* For the addresses of one sample in one mapping. Gives NULL if it can have no names. */
struct image_site *image_names_enter(struct image_names *images, uint32_t pid,
				     const struct mapping *mapping, uint64_t time);
void image_names_touch(struct image_names *images, struct image_site *site,
		       const struct touch *touch);

/* Some runtimes keep the code that they make in a file. */
bool image_site_may_be_jit_code(const struct image_site *site);

/* Takes each site a step on. With `urgent`, a table that was dropped is read again at once. Returns
 * whether names are about to come. */
bool image_names_tend(struct image_names *images, bool urgent);

/* At the end of a file: tells of the images that its samples lack names in. */
void image_names_complain(struct image_names *images);

/* For the next file: a helper may have been killed or starved through no fault of its image. */
void image_names_retry(struct image_names *images);
void image_names_forget(struct image_names *images, uint64_t before);

/* No job may be pending. */
void image_names_done(struct image_names *images);
