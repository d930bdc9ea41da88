#include "recorder/images/images.h"

#include <string.h>

#define TRIES_MAX 8
#define DESCRIPTORS_MAX 128 /* kept open from the reading of an id to the copy */
#define CANCEL_WAIT_MS 200
#define COPIER_BEHIND 16 /* jobs */

/* A worker uses only the job and the cache, so that it can be left behind. */
struct image_job {
	struct job job;
	struct images *images;
	struct image *image; /* or NULL */
	struct id_cache *cache;
	struct image_place place;
	struct build_id id;
	const char *name;
	bool keep_open, cached, elusive;
	int fd, rc;
	char path[];
};

int images_init(struct images *images, const char *cache_folder, uint64_t cache_cap,
		struct error *err)
{
	images->met_at = clock_ns(CLOCK_MONOTONIC_COARSE);
	TRY(worker_new("lrec-ids", &images->reader, err));
	if (!cache_folder)
		return 0;
	for (size_t i = 0; i < IMAGE_COPIERS; i++)
		TRY(worker_new("lrec-cache", &images->copiers[i], err));
	images->cache = id_cache_new(cache_folder, cache_cap);
	return images->cache ? 0 : error_no_memory(err);
}

static size_t copies_pending(const struct images *images)
{
	size_t count = 0;

	for (size_t i = 0; images->cache && i < IMAGE_COPIERS; i++)
		count += worker_pending(images->copiers[i]);
	return count;
}

/* A copier mostly waits for the disk, so when one is behind, the next starts beside it. */
static struct worker *choose_copier(const struct images *images)
{
	struct worker *best = images->copiers[0];

	for (size_t i = 1; i < IMAGE_COPIERS && worker_pending(best) >= COPIER_BEHIND; i++)
		if (worker_pending(images->copiers[i]) < worker_pending(best))
			best = images->copiers[i];
	return best;
}

static bool stop(struct worker *worker)
{
	bool idle = !worker || worker_wait(worker, CANCEL_WAIT_MS);

	if (idle)
		worker_free(worker);
	return idle;
}

void images_done(struct images *images)
{
	if (images->cache)
		images->cache->cancelled = true;

	bool stopped = stop(images->reader);

	for (size_t i = 0; i < IMAGE_COPIERS; i++)
		stopped &= stop(images->copiers[i]);
	if (stopped)
		id_cache_free(images->cache);
	hashmap_for_each(slot, &images->by_key)
		free(slot->value);
	hashmap_done(&images->by_key);
}

struct image *images_get(struct images *images, uint64_t key, const char *path)
{
	struct image *image = hashmap_get(&images->by_key, key);

	if (image || images->by_key.count >= IMAGES_MAX)
		return image;

	size_t size = strlen(path) + 1;

	image = calloc(1, sizeof(*image) + size);
	if (!image || hashmap_put(&images->by_key, key, image) < 0) {
		free(image);
		return NULL;
	}
	memcpy(image->path, path, size);
	images->met_at = clock_ns(CLOCK_MONOTONIC_COARSE);
	return image;
}

static struct image_job *job_new(struct images *images, struct image *image, const char *path)
{
	size_t size = strlen(path) + 1;
	struct image_job *job = malloc(sizeof(*job) + size);

	if (!job)
		return NULL;
	*job = (struct image_job){
		.images = images, .image = image, .cache = images->cache, .name = "elf", .fd = -1
	};
	if (image) {
		job->place = image->place;
		job->id = image->id;
	}
	memcpy(job->path, path, size);
	return job;
}

static void job_free(struct image_job *job)
{
	fd_close(&job->fd);
	free(job);
}

/* The id is checked again, since time has passed. */
static int reopen(struct image_job *job)
{
	struct build_id id;

	job->fd = image_open(&job->place, job->path);
	TRY(job->fd);
	TRY(elf_build_id(job->fd, &id));
	return memcmp(&id, &job->id, sizeof(id)) ? -ESTALE : 0;
}

static void run_copy(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);

	job->rc = job->cache->cancelled ? -ECANCELED : 0;
	job->cached = !job->rc && id_cache_has(job->cache, &job->id, job->name);
	if (!job->rc && !job->cached && job->fd < 0)
		job->rc = reopen(job);
	if (!job->rc && !job->cached)
		job->rc = id_cache_add(job->cache, &job->id, job->name, job->path, job->fd);
	fd_close(&job->fd);
}

static void finish_copy(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);
	struct image_stats *stats = &job->images->stats;

	if (job->rc == -EFBIG) {
		stats->over_cap++;
	} else if (job->rc < 0) {
		stats->uncached++;
		stats->cache_error = stats->cache_error ? stats->cache_error : -job->rc;
	} else {
		stats->cached += !job->cached;
	}
	if (job->image)
		job->image->copying = false;
	job_free(job);
}

static void submit_copy(struct images *images, struct image_job *job)
{
	if (job->image)
		job->image->copy_begun = job->image->copying = true;
	job->job = (struct job){ run_copy, finish_copy };
	worker_submit(choose_copier(images), &job->job);
}

static bool needs_copy(const struct images *images, const struct image *image)
{
	return images->cache && image->wanted && image->state == IMAGE_KNOWN && !image->copy_begun;
}

static void run_read(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);

	job->fd = image_open(&job->place, job->path);
	job->rc = job->fd < 0 ? job->fd : elf_build_id(job->fd, &job->id);
	/* A program from before the capture says nothing of how short-lived others are. */
	job->elusive = job->place.mapped_by && (job->fd < 0 || !image_is_at(job->fd, job->path));
	job->cached = !job->rc && job->cache && id_cache_has(job->cache, &job->id, job->name);
	if (job->cached || !job->keep_open)
		fd_close(&job->fd);
}

static void finish_read(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);
	struct images *images = job->images;
	struct image *image = job->image;

	if (job->rc == -ENODATA || job->rc == -ENOEXEC)
		image->state = IMAGE_WITHOUT_ID;
	else
		image->state = job->rc < 0 ? IMAGE_FAILED : IMAGE_KNOWN;
	image->error = -job->rc;
	image->id = job->id;
	image->copy_begun = job->cached;
	images->wanted_reading -= image->wanted;
	images->changed |= image->wanted;
	images->elusive |= job->elusive;
	if (needs_copy(images, image))
		submit_copy(images, job);
	else
		job_free(job);
}

static void begin_read(struct images *images, struct image *image)
{
	struct image_job *job = job_new(images, image, image->path);

	image->tries++;
	image->state = job ? IMAGE_READING : IMAGE_FAILED;
	image->error = job ? ETIMEDOUT : ENOMEM;
	if (!job)
		return;
	job->keep_open = images->cache && image->wanted &&
			 worker_pending(images->reader) + copies_pending(images) < DESCRIPTORS_MAX;
	job->job = (struct job){ run_read, finish_read };
	images->wanted_reading += image->wanted;
	worker_submit(images->reader, &job->job);
}

void images_read(struct images *images, struct image *image, const struct image_place *place,
		 bool wanted)
{
	bool again = image->state == IMAGE_FAILED && wanted && image->tries < TRIES_MAX &&
		     (place->pid != image->place.pid || !image->wanted);

	images->wanted_reading += wanted && !image->wanted && image->state == IMAGE_READING;
	image->wanted |= wanted;
	if (image->state == IMAGE_UNREAD && place->by_build_id) {
		image->state = IMAGE_KNOWN;
		image->id.size = MIN(place->identity.build_id_size, BUILD_ID_SIZE_MAX);
		memcpy(image->id.bytes, place->identity.build_id, image->id.size);
	}
	if (image->state == IMAGE_UNREAD || again) {
		image->place = *place;
		begin_read(images, image);
	} else if (needs_copy(images, image)) {
		image->place = *place;

		struct image_job *job = job_new(images, image, image->path);

		if (job)
			submit_copy(images, job);
	}
}

void images_copy(struct images *images, const struct build_id *id, const char *name,
		 const char *path, int fd)
{
	struct image_job *job = fd >= 0 && images->cache ? job_new(images, NULL, path) : NULL;

	if (!job) {
		fd_close(&fd);
		return;
	}
	job->id = *id;
	job->name = name;
	job->fd = fd;
	submit_copy(images, job);
}

void images_collect(struct images *images)
{
	if (worker_pending(images->reader))
		worker_collect(images->reader);
	for (size_t i = 0; images->cache && i < IMAGE_COPIERS; i++)
		if (worker_pending(images->copiers[i]))
			worker_collect(images->copiers[i]);
}

void images_wait(struct images *images, int ids_ms, int copies_ms)
{
	worker_wait(images->reader, ids_ms);

	uint64_t start = clock_ns(CLOCK_MONOTONIC);

	for (size_t i = 0; images->cache && i < IMAGE_COPIERS; i++) {
		int spent_ms = (int)((clock_ns(CLOCK_MONOTONIC) - start) / NS_PER_MS);

		worker_wait(images->copiers[i], MAX(copies_ms - spent_ms, 0));
	}
}

static void count(struct image_stats *stats, const struct image *image)
{
	stats->identified += image->wanted && image->state == IMAGE_KNOWN;
	stats->without_id += image->wanted && image->state == IMAGE_WITHOUT_ID;
	stats->unread += image_is_unread(image);
}

void images_forget(struct images *images)
{
	struct hashmap_slot *slots = images->by_key.slots;

	for (size_t i = 0; i < images->by_key.capacity;) {
		struct image *image = slots[i].value;

		if (!image || image->state == IMAGE_READING || image->copying) {
			i++;
			continue;
		}
		/* The removal may move another entry into this slot. */
		count(&images->stats, image);
		free(hashmap_remove(&images->by_key, slots[i].key));
	}
}

struct image_stats images_stats(const struct images *images)
{
	struct image_stats stats = images->stats;

	hashmap_for_each(slot, &images->by_key)
		count(&stats, slot->value);
	if (copies_pending(images)) {
		stats.uncached += copies_pending(images);
		stats.cache_error = stats.cache_error ? stats.cache_error : ETIMEDOUT;
	}
	return stats;
}
