/* recorder/images/image_table.h: the images of a live capture: their build ids, and their copies in
 * the cache. Each is read once, on a worker. The draining thread makes all these calls. */
#pragma once
#include "common/hashmap.h"
#include "common/worker.h"
#include "recorder/images/id_cache.h"
#include "recorder/images/image.h"

#define IMAGES_MAX 16384 /* known at one time */
#define IMAGE_COPIERS 3

enum image_state {
	IMAGE_UNREAD,
	IMAGE_READING,
	IMAGE_READ, /* or there is no need to */
	IMAGE_FAILED,
};

struct image {
	enum image_state state;
	int error; /* a positive errno, after a failure */
	unsigned tries;
	struct build_id id;   /* from its mappings or its file, or of size 0 */
	uint32_t checksum;    /* likewise, or 0 */
	struct image_ref ref; /* as it was last looked for */
	bool wanted;          /* a sample lies in it */
	bool is_new;          /* see image_table_note_new() */
	bool copy_begun, copying;

	/* For the owner: the numbers of the output files in which these last held. */
	uint32_t sampled_in, second_in;
	char path[];
};

struct image_stats {
	uint64_t identified, without_id, unread; /* of the images that samples lie in */
	uint64_t cached, over_cap, uncached;
	bool cache_is_full; /* the latest copy to be tried did not fit */
	int cache_error;    /* the first cause of `uncached` */
};

/* Zero it for image_table_init(). */
struct image_table {
	struct hashmap by_key;
	struct id_cache *cache;
	struct worker *reader, *copiers[IMAGE_COPIERS];
	size_t wanted_reading;    /* wanted images whose ids are being read */
	bool changed;             /* an id has become known; the owner clears it */
	uint64_t met_at;          /* when the last became new, on CLOCK_MONOTONIC_COARSE */
	bool off_path;            /* a new one was not at its path, so it goes with its process */
	struct image_stats stats; /* without the images in `by_key` */
};

/* `cache_folder` is copied, and may be NULL. */
int image_table_init(struct image_table *table, const char *cache_folder, uint64_t cache_cap,
		     bool evicts, struct error *err);

/* Never waits long: a worker that is stuck on a file is left behind. */
void image_table_done(struct image_table *table);

/* Finds or adds an image. Gives NULL if there is no room. */
struct image *image_table_get(struct image_table *table, const struct image_ref *ref);

/* The image was mapped during the capture. */
void image_table_note_new(struct image_table *table, struct image *image);

/* Begins to read its id, unless that is known or under way. A failure is tried again through
 * another process. If it is `wanted`, it goes on into the cache. */
void image_table_read(struct image_table *table, struct image *image, const struct image_ref *ref,
		      bool wanted);

/* For an image that a new file needs: a cache that evicts is to hear of it again. */
void image_table_renew(const struct image_table *table, struct image *image);

/* Copies a file that no process mapped into the cache. Takes over `fd`. */
void image_table_copy(struct image_table *table, const struct build_id *id, enum cache_entry entry,
		      const char *path, int fd);

void image_table_collect(struct image_table *table);

/* Waits for the ids, or also for the copies, within the time given to each. */
void image_table_wait(struct image_table *table, int ids_ms, int copies_ms);

/* Forgets every image that no job is at work on. */
void image_table_forget(struct image_table *table);

struct image_stats image_table_stats(const struct image_table *table);

static inline bool image_is_unread(const struct image *image)
{
	return image->wanted && image->state != IMAGE_READ;
}

static inline bool image_awaits_id(const struct image *image)
{
	return image->state == IMAGE_READING && !image->id.size;
}
