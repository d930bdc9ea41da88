/* recorder/images/images.h: the files that sampled code came from: their build ids, and their
 * copies in the cache. Each is read once, on a worker. The draining thread makes all these calls.
 */
#pragma once
#include "common/worker.h"
#include "recorder/images/id_cache.h"
#include "recorder/images/image_open.h"

#define IMAGES_MAX 16384 /* known at one time */
#define IMAGE_COPIERS 3

enum image_state {
	IMAGE_UNREAD,
	IMAGE_READING,
	IMAGE_KNOWN,
	IMAGE_WITHOUT_ID,
	IMAGE_FAILED,
};

struct image {
	enum image_state state;
	int error; /* a positive errno, after a failure */
	unsigned tries;
	struct build_id id;
	struct image_place place;
	bool wanted; /* a sample lies in it */
	bool copy_begun, copying;

	/* For the owner: the numbers of the output files in which these last held. */
	uint32_t touched_in, contested_in;
	char path[];
};

struct image_stats {
	uint64_t identified, without_id, unread; /* of the images that samples lie in */
	uint64_t cached, over_cap, uncached;
	int cache_error; /* the first cause of `uncached` */
};

/* Zero it for images_init(). */
struct images {
	struct hashmap by_key;
	struct id_cache *cache;
	struct worker *reader, *copiers[IMAGE_COPIERS];
	size_t wanted_reading;    /* wanted images whose ids are being read */
	bool changed;             /* an id has become known; the owner clears it */
	uint64_t met_at;          /* when the newest was added, on CLOCK_MONOTONIC_COARSE */
	bool elusive;             /* a newly mapped one could be reached only through its process */
	struct image_stats stats; /* without the images in `by_key` */
};

/* `cache_folder` is copied, and may be NULL. */
int images_init(struct images *images, const char *cache_folder, uint64_t cache_cap,
		struct error *err);

/* Never waits long: a worker that is stuck on a file is left behind. */
void images_done(struct images *images);

/* Finds or adds an image by its mapped_file_key(). Gives NULL if there is no room. */
struct image *images_get(struct images *images, uint64_t key, const char *path);

/* Begins to read its id, unless that is done or under way. A failure is tried again through another
 * process. If it is `wanted`, it goes on into the cache. */
void images_read(struct images *images, struct image *image, const struct image_place *place,
		 bool wanted);

/* Copies a file that no process mapped into the cache. Takes over `fd`; `name` is a constant. */
void images_copy(struct images *images, const struct build_id *id, const char *name,
		 const char *path, int fd);

void images_collect(struct images *images);

/* Waits for the ids, or also for the copies, within the time given to each. */
void images_wait(struct images *images, int ids_ms, int copies_ms);

/* Forgets every image that no job is at work on. */
void images_forget(struct images *images);

struct image_stats images_stats(const struct images *images);

static inline bool image_is_unread(const struct image *image)
{
	return image->wanted && image->state != IMAGE_KNOWN && image->state != IMAGE_WITHOUT_ID;
}
