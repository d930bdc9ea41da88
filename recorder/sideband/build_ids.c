#include "recorder/sideband/build_ids.h"

#include <string.h>
#include <sys/mman.h>

#define WAITING_MAX 4096
#define WAIT_NS (2 * NS_PER_SEC) /* the longest that rounds are held back for an id */
#define FILE_END_WAIT_MS 10
#define HURRIED_IDS_MS 50
#define FLUSH_IDS_MS 1000
#define FLUSH_COPIES_MS 2000
#define IMAGES_KEPT 4096 /* from one file to the next */

/* Holds the horizon back until an image's id is known. */
struct id_waiter {
	struct image *image;
	uint64_t horizon, deadline;
	struct mmap2_record *record; /* to be written then, or NULL */
};

struct build_ids {
	struct stage stage;
	struct build_ids_setup setup;
	struct image_table images;
	bool hurried;
	struct kernel_ids kernel;

	uint32_t file;
	struct hashmap paths; /* by hash: the first image to have it in this file */
	uint64_t horizon;     /* the latest passed on */
	uint64_t scanned_at;  /* the wall-clock time by which /proc had been read, or 0 */
	struct id_waiter *waiters;
	size_t waiter_count, waiter_capacity;
	struct buf out;
};

static struct build_ids *ids_of(struct stage *stage)
{
	return CONTAINER_OF(stage, struct build_ids, stage);
}

static bool add_waiter(struct build_ids *ids, struct image *image,
		       const struct mmap2_record *record)
{
	struct id_waiter waiter = { image, ids->horizon, clock_ns(CLOCK_MONOTONIC) + WAIT_NS };

	if (ids->waiter_count == WAITING_MAX ||
	    ARRAY_RESERVE(ids->waiters, ids->waiter_capacity, ids->waiter_count + 1) < 0)
		return false;
	if (record) {
		waiter.record = malloc(record->header.size);
		if (!waiter.record)
			return false;
		memcpy(waiter.record, record, record->header.size);
	}
	ids->waiters[ids->waiter_count++] = waiter;
	return true;
}

void build_ids_note_scan(struct build_ids *ids)
{
	ids->scanned_at = clock_ns(CLOCK_REALTIME);
}

void build_ids_note_mapping(void *context, uint32_t pid, const struct mapping *mapping,
			    bool touched)
{
	struct build_ids *ids = context;
	const struct mapped_file *file = mapping->file;

	if ((!touched && !ids->setup.segmented) || !image_path_is_file(file->path))
		return;

	struct image_ref ref = image_ref_make(file->path, mapping->misc, &file->identity);
	struct image *image = image_table_get(&ids->images, &ref);

	if (!image) {
		ids->images.stats.unread += touched && !ids->images.stats.unread;
		return;
	}
	ref.pid = pid;
	ref.start = mapping->start;
	ref.end = mapping->end;
	ref.mapped_by = file->mapped_at ? 0 : ids->scanned_at;
	if (file->mapped_at)
		image_table_note_new(&ids->images, image);
	if (touched && image->sampled_in && image->sampled_in != ids->file)
		image_table_renew(&ids->images, image);
	image_table_read(&ids->images, image, &ref, touched);
	if (!touched || image->sampled_in == ids->file)
		return;
	image->sampled_in = ids->file;
	ids->images.changed = true;
	if (ids->setup.pipe)
		add_waiter(ids, image, NULL);
}

static bool is_listed(const struct build_ids *ids, const struct image *image)
{
	return image->sampled_in == ids->file && image->id.size && !build_id_is_unknown(&image->id);
}

/* The record's image, if it needs an id of its own: another in this file has had its path. */
static struct image *find_second(struct build_ids *ids, const struct mmap2_record *record)
{
	struct image_ref ref = image_ref_of_record(record);
	struct image *image = image_table_get(&ids->images, &ref);
	const struct image *first = hashmap_get(&ids->paths, image_path_key(record->path));

	if (image && !first)
		hashmap_put(&ids->paths, image_path_key(record->path), image);
	if (!image || !first || first == image)
		return NULL;
	image->second_in = ids->file;
	if (ref.id.size)
		return NULL;
	image_table_read(&ids->images, image, &ref, false);
	return image;
}

/* Whether the file that ran is out of reach, as against closed to lrec alone. */
static bool is_gone(const struct image *image)
{
	return image->state == IMAGE_FAILED && (image->error == ESTALE || image->error == ENOENT);
}

static void write_mapping(struct build_ids *ids, const struct mmap2_record *record,
			  const struct image *image)
{
	struct mmap2_record *copy = buf_extend(&ids->out, record->header.size);
	const struct image *first = hashmap_get(&ids->paths, image_path_key(image->path));
	struct build_id unknown =
		ids->setup.embeds ? build_id_of_inode(mmap2_identity(record)) : build_id_unknown;

	if (!copy)
		return;
	memcpy(copy, record, record->header.size);
	/* Readers would give a file that has no id the one that is listed for its path. */
	if (image->id.size || is_gone(image) ||
	    (image->state == IMAGE_READ && first && first->id.size))
		mmap2_set_build_id(copy, image->id.size ? &image->id : &unknown);
}

static int ids_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	record_for_each(record, data, size) {
		const struct mmap2_record *mapping = (const void *)record;
		struct image *image = NULL;

		if (record->type == PERF_RECORD_MMAP2 &&
		    task_table_takes(record_event(ids->setup.schema, record), record) &&
		    (mapping->prot & PROT_EXEC) && image_path_is_file(mapping->path))
			image = find_second(ids, mapping);
		if (!image)
			buf_add(&ids->out, record, record->size);
		else if (!image_awaits_id(image) || !add_waiter(ids, image, mapping))
			write_mapping(ids, mapping, image);
	}
	return stage_pass(ids->stage.next, &ids->out, err);
}

static void release(struct build_ids *ids, struct id_waiter *waiter)
{
	const struct image *image = waiter->image;

	if (waiter->record)
		write_mapping(ids, waiter->record, image);
	else if (is_listed(ids, image) && image->second_in != ids->file)
		build_id_add_entry(&ids->out, &image->id, image->path, false, true);
	free(waiter->record);
}

/* Writes what has its id, or has waited until `now`. */
static int release_waiters(struct build_ids *ids, uint64_t now, struct error *err)
{
	size_t kept = 0;

	image_table_collect(&ids->images);
	if (ids->setup.pipe && kernel_ids_have_news(&ids->kernel))
		kernel_ids_add(&ids->kernel, &ids->out, true);
	for (size_t i = 0; i < ids->waiter_count; i++) {
		struct id_waiter *waiter = &ids->waiters[i];

		if (image_awaits_id(waiter->image) && now < waiter->deadline)
			ids->waiters[kept++] = *waiter;
		else
			release(ids, waiter);
	}
	ids->waiter_count = kept;
	return stage_pass(ids->stage.next, &ids->out, err);
}

static int ids_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	kernel_ids_copy_if_due(&ids->kernel);
	TRY(release_waiters(ids, ids->waiter_count ? clock_ns(CLOCK_MONOTONIC) : 0, err));
	ids->horizon = ids->waiter_count ? ids->waiters[0].horizon : horizon;
	return stage_round(stage->next, ids->horizon, err);
}

static int ids_flush(struct stage *stage, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	kernel_ids_copy_if_due(&ids->kernel);
	if (ids->hurried)
		image_table_wait(&ids->images, HURRIED_IDS_MS, 0);
	else
		image_table_wait(&ids->images, FLUSH_IDS_MS, FLUSH_COPIES_MS);
	TRY(release_waiters(ids, UINT64_MAX, err));
	return stage_flush(stage->next, err);
}

static int ids_segment(struct stage *stage, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	TRY(release_waiters(ids, UINT64_MAX, err));
	TRY(stage_segment(stage->next, err)); /* which asks for the old file's feature */
	ids->file++;
	kernel_ids_begin_file(&ids->kernel);
	ids->images.changed = true;
	hashmap_clear(&ids->paths);
	if (ids->images.by_key.count > IMAGES_KEPT)
		image_table_forget(&ids->images);
	return 0;
}

static void add_entries(const struct build_ids *ids, struct buf *body, bool second)
{
	hashmap_for_each(slot, &ids->images.by_key) {
		const struct image *image = slot->value;

		if (is_listed(ids, image) && second == (image->second_in == ids->file))
			build_id_add_entry(body, &image->id, image->path, false, false);
	}
}

/* For an image with no id, perf reads whatever is at the path, or takes another's id. That is kept
 * from it where samples lie in two different images of one path, or where the file was replaced. */
static void add_unknown_entries(const struct build_ids *ids, struct buf *body)
{
	AUTO(hashmap_done) struct hashmap seen = { 0 };

	hashmap_for_each(slot, &ids->images.by_key) {
		struct image *image = slot->value;
		bool gone = is_gone(image) && !image->id.size;

		if (image->sampled_in != ids->file ||
		    (gone ? image->second_in == ids->file : image->state != IMAGE_READ))
			continue;

		const struct image *other = hashmap_get(&seen, image_path_key(image->path));

		if (!other || other->id.size)
			body->failed |= hashmap_put(&seen, image_path_key(image->path), image) < 0;
		if ((gone && image->error == ESTALE) ||
		    (other && !(other->id.size && image->id.size) &&
		     (other->id.size || image->id.size || other->checksum != image->checksum)))
			build_id_add_entry(body, &build_id_unknown, image->path, false, false);
	}
}

void build_ids_hurry(struct build_ids *ids, bool hurried)
{
	ids->hurried = hurried;
}

bool build_ids_feature(struct build_ids *ids, struct features *features)
{
	if (ids->setup.pipe)
		return false;
	image_table_collect(&ids->images);
	/* This may be the file's last chance, and an id takes microseconds. A read that is stuck
	 * changes nothing, so it is waited for once. */
	if (ids->setup.segmented && ids->images.wanted_reading && ids->images.changed)
		image_table_wait(&ids->images, FILE_END_WAIT_MS, 0);
	if (!ids->images.changed && !kernel_ids_have_news(&ids->kernel) &&
	    features_has(features, FEATURE_BUILD_ID))
		return false;
	ids->images.changed = false;

	struct buf *body = features_begin(features, FEATURE_BUILD_ID);

	/* The last entry for a path is the one that readers keep. */
	kernel_ids_add(&ids->kernel, body, false);
	add_entries(ids, body, true);
	add_entries(ids, body, false);
	add_unknown_entries(ids, body);
	return true;
}

int build_ids_new(const struct build_ids_setup *setup, struct stage *next, struct build_ids **ret,
		  struct error *err)
{
	static const struct stage_ops ops = { ids_records, ids_round, ids_flush, ids_segment };
	struct build_ids *ids = calloc(1, sizeof(*ids));

	if (!ids)
		return error_no_memory(err);
	*ids = (struct build_ids){ { &ops, next }, *setup, .file = 1 };

	int rc = image_table_init(&ids->images, setup->cache_folder, setup->cache_cap,
				  setup->cache_evicts, err);

	if (rc == 0)
		rc = kernel_ids_init(&ids->kernel, &setup->kernel, &ids->images, err);
	if (rc < 0) {
		build_ids_free(ids);
		return rc;
	}
	*ret = ids;
	return 0;
}

void build_ids_free(struct build_ids *ids)
{
	if (!ids)
		return;
	image_table_done(&ids->images);
	for (size_t i = 0; i < ids->waiter_count; i++)
		free(ids->waiters[i].record);
	free(ids->waiters);
	hashmap_done(&ids->paths);
	buf_done(&ids->out);
	free(ids);
}

struct stage *build_ids_stage(struct build_ids *ids)
{
	return &ids->stage;
}

const struct image_table *build_ids_images(const struct build_ids *ids)
{
	return &ids->images;
}
