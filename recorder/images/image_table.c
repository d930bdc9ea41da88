#include "recorder/images/image_table.h"

#include "common/notice.h"
#include "common/units.h"
#include "recorder/images/elf_file.h"

#define TRIES_MAX 8
#define DESCRIPTORS_MAX 128 /* kept open from the reading of an id to the copy */
#define CANCEL_WAIT_MS 200
#define COPIER_BEHIND 16 /* jobs */

/* A worker uses only the job and the cache, so that it can be left behind. */
struct image_job {
	struct job job;
	struct image_table *table;
	struct image *image; /* or NULL */
	struct id_cache *cache;
	struct image_ref ref; /* with `path` */
	struct build_id id;
	uint32_t checksum;
	enum cache_entry entry;
	bool keep_open, cached, is_new, off_path;
	int fd, rc;
	char path[];
};

int image_table_init(struct image_table *table, const char *cache_folder, uint64_t cache_cap,
		     bool evicts, struct error *err)
{
	table->met_at = clock_ns(CLOCK_MONOTONIC_COARSE);
	TRY(worker_new("lrec-ids", &table->reader, err));
	if (!cache_folder)
		return 0;
	for (size_t i = 0; i < IMAGE_COPIERS; i++)
		TRY(worker_new("lrec-cache", &table->copiers[i], err));
	table->cache = id_cache_new(cache_folder, cache_cap, evicts);
	return table->cache ? 0 : error_no_memory(err);
}

static size_t copies_pending(const struct image_table *table)
{
	size_t count = 0;

	for (size_t i = 0; table->cache && i < IMAGE_COPIERS; i++)
		count += worker_pending(table->copiers[i]);
	return count;
}

/* A copier mostly waits for the disk, so when one is behind, the next starts beside it.
 * An open file keeps its filesystem from being unmounted. So a container's does not queue at the
 * first, behind the host's libraries and the kernel's symbols. */
static struct worker *choose_copier(const struct image_table *table, bool off_path)
{
	size_t first = off_path ? 1 : 0;
	struct worker *best = table->copiers[first];

	for (size_t i = first + 1; i < IMAGE_COPIERS && worker_pending(best) >= COPIER_BEHIND; i++)
		if (worker_pending(table->copiers[i]) < worker_pending(best))
			best = table->copiers[i];
	return best;
}

static bool stop(struct worker *worker)
{
	bool idle = !worker || worker_wait(worker, CANCEL_WAIT_MS);

	if (idle)
		worker_free(worker);
	return idle;
}

void image_table_done(struct image_table *table)
{
	if (table->cache)
		table->cache->cancelled = true;

	bool stopped = stop(table->reader);

	for (size_t i = 0; i < IMAGE_COPIERS; i++)
		stopped &= stop(table->copiers[i]);
	if (stopped)
		id_cache_free(table->cache);
	hashmap_done_with_values(&table->by_key);
}

struct image *image_table_get(struct image_table *table, const struct image_ref *ref)
{
	uint64_t key = image_ref_key(ref);
	struct image *image = hashmap_get(&table->by_key, key);

	if (image || table->by_key.count >= IMAGES_MAX)
		return image;

	size_t size = strlen(ref->path) + 1;

	image = hashmap_get_or_add(&table->by_key, key, sizeof(*image) + size);
	if (!image)
		return NULL;
	image->ref = *ref;
	image->ref.path = memcpy(image->path, ref->path, size);
	image->id = ref->id;
	image->checksum = ref->file.checksum;
	return image;
}

void image_table_note_new(struct image_table *table, struct image *image)
{
	if (!image->is_new)
		table->met_at = clock_ns(CLOCK_MONOTONIC_COARSE);
	image->is_new = true;
}

static struct image_job *job_new(struct image_table *table, struct image *image, const char *path)
{
	size_t size = strlen(path) + 1;
	struct image_job *job = malloc(sizeof(*job) + size);

	if (!job)
		return NULL;
	*job = (struct image_job){
		.table = table, .image = image, .cache = table->cache, .entry = CACHE_ELF, .fd = -1
	};
	if (image) {
		job->ref = image->ref;
		job->id = image->id;
		job->is_new = image->is_new;
	}
	job->ref.path = memcpy(job->path, path, size);
	return job;
}

static void job_free(struct image_job *job)
{
	fd_close(&job->fd);
	free(job);
}

/* By its id, since time has passed. */
static int reopen(struct image_job *job)
{
	job->ref.id = job->id;
	return image_open(&job->ref);
}

static void run_copy(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);

	job->rc = job->cache->cancelled ? -ECANCELED : 0;
	job->cached = !job->rc && id_cache_has(job->cache, &job->id, job->entry);
	if (!job->rc && !job->cached && job->fd < 0)
		job->rc = MIN(job->fd = reopen(job), 0);
	if (!job->rc && !job->cached)
		job->rc = id_cache_add(job->cache, &job->id, job->entry, job->path, job->fd);
	fd_close(&job->fd);
}

static void say_full(const struct image_job *job)
{
	notice("the build-id cache %s is full at %s, so %s is left out, as are others that do not "
	       "fit; raise --buildid-cache-size%s",
	       job->cache->folder, format_size(job->cache->cap).text, job->path,
	       job->cache->evicts ? ""
				  : ", or give it a folder of its own and --buildid-cache-evict");
}

static void finish_copy(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);
	struct image_stats *stats = &job->table->stats;

	if (job->rc == -EFBIG) {
		if (!stats->over_cap++)
			say_full(job);
		stats->cache_is_full = true;
	} else if (job->rc < 0) {
		stats->uncached++;
		stats->cache_error = stats->cache_error ? stats->cache_error : -job->rc;
	} else {
		stats->cached += !job->cached;
		stats->cache_is_full &= job->cached;
	}
	if (job->image)
		job->image->copying = false;
	job_free(job);
}

static void submit_copy(struct image_table *table, struct image_job *job)
{
	if (job->image)
		job->image->copy_begun = job->image->copying = true;
	job->job = (struct job){ run_copy, finish_copy };
	worker_submit(choose_copier(table, job->off_path), &job->job);
}

static bool needs_copy(const struct image_table *table, const struct image *image)
{
	return table->cache && image->wanted && image->state == IMAGE_READ && image->id.size &&
	       !image->copy_begun;
}

static bool is_cached(const struct image_job *job)
{
	return job->id.size && job->cache && id_cache_has(job->cache, &job->id, job->entry);
}

static void run_read(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);

	job->cached = is_cached(job);
	if (job->cached)
		return;
	job->fd = image_open(&job->ref);
	job->rc = MIN(job->fd, 0);
	/* A program from before the capture says nothing of how short-lived others are. */
	job->off_path = job->is_new && (job->fd < 0 || !image_is_at(job->fd, job->path));
	if (job->fd >= 0 && !job->id.size) {
		if (elf_build_id(job->fd, &job->id) < 0)
			job->checksum = image_checksum(job->fd);
		job->cached = is_cached(job);
	}
	if (job->cached || !job->keep_open)
		fd_close(&job->fd);
}

static void finish_read(struct job *base)
{
	struct image_job *job = CONTAINER_OF(base, struct image_job, job);
	struct image_table *table = job->table;
	struct image *image = job->image;

	table->wanted_reading -= image->wanted && image_awaits_id(image);
	image->state = job->rc < 0 ? IMAGE_FAILED : IMAGE_READ;
	image->error = -job->rc;
	image->id = job->id;
	image->checksum = job->checksum ?: image->checksum;
	image->copy_begun = job->cached;
	table->changed |= image->wanted;
	table->off_path |= job->off_path;
	if (needs_copy(table, image))
		submit_copy(table, job);
	else
		job_free(job);
}

static void begin_read(struct image_table *table, struct image *image)
{
	struct image_job *job = job_new(table, image, image->path);

	image->tries++;
	image->state = job ? IMAGE_READING : IMAGE_FAILED;
	image->error = job ? ETIMEDOUT : ENOMEM;
	if (!job)
		return;
	job->keep_open = table->cache && image->wanted &&
			 worker_pending(table->reader) + copies_pending(table) < DESCRIPTORS_MAX;
	job->job = (struct job){ run_read, finish_read };
	table->wanted_reading += image->wanted && image_awaits_id(image);
	worker_submit(table->reader, &job->job);
}

void image_table_read(struct image_table *table, struct image *image, const struct image_ref *ref,
		      bool wanted)
{
	bool again = image->state == IMAGE_FAILED && wanted && image->tries < TRIES_MAX &&
		     (ref->pid != image->ref.pid || !image->wanted);

	table->wanted_reading += wanted && !image->wanted && image_awaits_id(image);
	image->wanted |= wanted;
	/* A mapping's own id leaves only the copy to be made. */
	if (image->state == IMAGE_UNREAD && image->id.size && !build_id_is_unknown(&image->id))
		image->state = IMAGE_READ;
	if (image->state == IMAGE_UNREAD || again || needs_copy(table, image)) {
		image->ref = *ref;
		image->ref.path = image->path;
		begin_read(table, image);
	}
}

void image_table_renew(const struct image_table *table, struct image *image)
{
	if (table->cache && table->cache->evicts && !image->copying)
		image->copy_begun = false;
}

void image_table_copy(struct image_table *table, const struct build_id *id, enum cache_entry entry,
		      const char *path, int fd)
{
	struct image_job *job = fd >= 0 && table->cache ? job_new(table, NULL, path) : NULL;

	if (!job) {
		fd_close(&fd);
		return;
	}
	job->id = *id;
	job->entry = entry;
	job->fd = fd;
	submit_copy(table, job);
}

void image_table_collect(struct image_table *table)
{
	if (worker_pending(table->reader))
		worker_collect(table->reader);
	for (size_t i = 0; table->cache && i < IMAGE_COPIERS; i++)
		if (worker_pending(table->copiers[i]))
			worker_collect(table->copiers[i]);
}

void image_table_wait(struct image_table *table, int ids_ms, int copies_ms)
{
	worker_wait(table->reader, ids_ms);

	uint64_t start = clock_ns(CLOCK_MONOTONIC);

	for (size_t i = 0; table->cache && i < IMAGE_COPIERS; i++) {
		int spent_ms = (int)((clock_ns(CLOCK_MONOTONIC) - start) / NS_PER_MS);

		worker_wait(table->copiers[i], MAX(copies_ms - spent_ms, 0));
	}
}

static void count(struct image_stats *stats, const struct image *image)
{
	stats->identified += image->wanted && image->state == IMAGE_READ && image->id.size;
	stats->without_id += image->wanted && image->state == IMAGE_READ && !image->id.size;
	stats->unread += image_is_unread(image);
}

static bool keep_image(void *stats, void *value)
{
	struct image *image = value;

	if (image->state == IMAGE_READING || image->copying)
		return true;
	count(stats, image);
	free(image);
	return false;
}

void image_table_forget(struct image_table *table)
{
	hashmap_filter(&table->by_key, keep_image, &table->stats);
}

struct image_stats image_table_stats(const struct image_table *table)
{
	struct image_stats stats = table->stats;

	hashmap_for_each(slot, &table->by_key)
		count(&stats, slot->value);
	if (copies_pending(table)) {
		stats.uncached += copies_pending(table);
		stats.cache_error = stats.cache_error ? stats.cache_error : ETIMEDOUT;
	}
	return stats;
}
