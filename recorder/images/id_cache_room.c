#include "recorder/images/id_cache_room.h"

#include <fts.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/buf.h"

struct cached_image {
	struct timespec needed_at;
	uint64_t size;
	size_t path_at;
};

struct cache_listing {
	uint64_t bytes, image_bytes;
	struct cached_image *images;
	size_t count, capacity;
	struct buf paths;
};

static void listing_done(struct cache_listing *listing)
{
	free(listing->images);
	buf_done(&listing->paths);
}

static void add_image(struct cache_listing *listing, const FTSENT *entry)
{
	const struct stat *status = entry->fts_statp;
	struct cached_image image = { status->st_mtim, (uint64_t)status->st_size,
				      listing->paths.size };

	/* An image is in a folder that is named for its id. */
	if (status->st_mode != (S_IFREG | CACHE_ENTRY_MODE) || entry->fts_level < 3 ||
	    (strcmp(entry->fts_name, "elf") != 0 && strcmp(entry->fts_name, "code") != 0) ||
	    strspn(entry->fts_parent->fts_name, "0123456789abcdef") < 4)
		return;
	buf_add(&listing->paths, entry->fts_path, strlen(entry->fts_path) + 1);
	if (listing->paths.failed ||
	    ARRAY_RESERVE(listing->images, listing->capacity, listing->count + 1) < 0)
		return;
	listing->images[listing->count++] = image;
	listing->image_bytes += image.size;
}

static struct cache_listing list(const char *folder, bool with_images)
{
	FTS *tree = fts_open((char *[]){ (char *)folder, NULL },
			     FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
	struct cache_listing listing = { 0 };

	if (!tree)
		return listing;
	for (const FTSENT *entry; (entry = fts_read(tree));) {
		if (entry->fts_info != FTS_F)
			continue;
		listing.bytes += (uint64_t)entry->fts_statp->st_size;
		if (with_images)
			add_image(&listing, entry);
	}
	fts_close(tree);
	return listing;
}

uint64_t id_cache_measure(const char *folder)
{
	return list(folder, false).bytes;
}

static int compare_ages(const void *left, const void *right)
{
	const struct timespec *a = &((const struct cached_image *)left)->needed_at;
	const struct timespec *b = &((const struct cached_image *)right)->needed_at;

	if (a->tv_sec != b->tv_sec)
		return a->tv_sec < b->tv_sec ? -1 : 1;
	return (a->tv_nsec > b->tv_nsec) - (a->tv_nsec < b->tv_nsec);
}

/* Removes the folders above `path` that are empty, up to the cache's own. */
static void remove_parents(const char *folder, char *path)
{
	for (char *slash; (slash = strrchr(path, '/')) && slash > path + strlen(folder);) {
		*slash = '\0';
		if (rmdir(path) < 0)
			return;
	}
}

static bool remove_image(const char *folder, char *path)
{
	char link[PATH_MAX];

	if (unlink(path) < 0)
		return false;
	*strrchr(path, '/') = '\0';

	const char *hex = strrchr(path, '/') + 1;

	(void)snprintf(link, sizeof(link), "%s/.build-id/%.2s/%s", folder, hex, hex + 2);
	if (rmdir(path) == 0)
		remove_parents(folder, path);
	if (access(link, F_OK) < 0 && unlink(link) == 0)
		remove_parents(folder, link);
	return true;
}

struct cache_eviction id_cache_evict(const char *folder, uint64_t needed, uint64_t spare)
{
	AUTO(listing_done) struct cache_listing listing = list(folder, true);
	uint64_t freed = 0, images = 0;

	if (!listing.count || listing.image_bytes < needed)
		return (struct cache_eviction){ 0, listing.bytes };
	qsort(listing.images, listing.count, sizeof(*listing.images), compare_ages);
	for (size_t i = 0; i < listing.count; i++) {
		const struct cached_image *image = &listing.images[i];

		if (freed >= needed && freed + image->size > needed + spare)
			break;
		if (remove_image(folder, (char *)listing.paths.data + image->path_at)) {
			freed += image->size;
			images++;
		}
	}
	return (struct cache_eviction){ images, listing.bytes - freed };
}
