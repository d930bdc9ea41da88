#include "recorder/sideband/build_ids.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "recorder/target/privilege.h"

#define KERNEL_PATH "[kernel.kallsyms]"
#define VDSO_PATH "[vdso]"

#define WAITING_MAX 4096
#define WAIT_NS (2 * NS_PER_SEC) /* the longest that rounds are held back for an id */
#define FILE_END_WAIT_MS 10
#define HURRIED_IDS_MS 50
#define FLUSH_IDS_MS 1000
#define FLUSH_COPIES_MS 2000
#define IMAGES_KEPT 4096 /* from one file to the next */

/* The kernel takes 50 ms to list its symbols. A shorter capture than this leaves the copy to a
 * later one; until the next boot readers find the same symbols in /proc. */
#define KALLSYMS_AFTER_NS (250 * NS_PER_MS)

/* Holds the horizon back until an image's id is known. */
struct waiter {
	struct image *image;
	uint64_t horizon, deadline;
	struct mmap2_record *record; /* to be written then, or NULL */
};

struct build_ids {
	struct stage stage;
	struct build_ids_setup setup;
	struct images images;
	bool hurried;
	struct build_id kernel, vdso;
	uint64_t kallsyms_due; /* or 0 */

	uint32_t file;
	bool opened;          /* a pipe has had the kernel's id */
	struct hashmap paths; /* by hash: the first image to have it in this file */
	uint64_t horizon;     /* the latest passed on */
	uint64_t wall_offset; /* no less than the wall clock less the records' clock, or 0 */
	struct waiter *waiters;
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
	struct waiter waiter = { image, ids->horizon, clock_ns(CLOCK_MONOTONIC) + WAIT_NS };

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

void build_ids_note_time(struct build_ids *ids, uint64_t horizon)
{
	ids->wall_offset = horizon ? clock_ns(CLOCK_REALTIME) - horizon : 0;
}

static bool is_file(const char *path)
{
	return path[0] == '/' && path[1] != '/';
}

void build_ids_note_mapping(void *context, uint32_t pid, const struct mapping *mapping,
			    bool touched)
{
	struct build_ids *ids = context;
	const struct mapped_file *file = mapping->file;

	if ((!touched && !ids->setup.segmented) || !is_file(file->path))
		return;

	struct image *image = images_get(&ids->images, file->key, file->path);
	struct image_place place = { file->identity, mapping->misc & PERF_RECORD_MISC_MMAP_BUILD_ID,
				     pid, mapping->start, mapping->end };

	if (!image) {
		ids->images.stats.unread += touched && !ids->images.stats.unread;
		return;
	}
	if (file->mapped_at && ids->wall_offset)
		place.mapped_by = file->mapped_at + ids->wall_offset;
	images_read(&ids->images, image, &place, touched);
	if (!touched || image->touched_in == ids->file)
		return;
	image->touched_in = ids->file;
	ids->images.changed = true;
	if (ids->setup.pipe)
		add_waiter(ids, image, NULL);
}

/* /proc does not show an inode's generation. */
static bool is_same_file(const union file_identity *a, const union file_identity *b)
{
	return a->major == b->major && a->minor == b->minor && a->inode == b->inode &&
	       (a->generation == b->generation || !a->generation || !b->generation);
}

/* The record's image, if another one in this file has had its path. */
static struct image *find_contested(struct build_ids *ids, const struct mmap2_record *record)
{
	struct image_place place = { .by_build_id =
					     record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID,
				     .pid = record->pid,
				     .start = record->start,
				     .end = record->start + record->length };

	memcpy(&place.identity, (const char *)record + offsetof(struct mmap2_record, major),
	       sizeof(place.identity));

	uint64_t path_key = hash_bytes(record->path, strlen(record->path));
	struct image *image = images_get(
		&ids->images, mapped_file_key(&place.identity, record->path), record->path);
	const struct image *first = hashmap_get(&ids->paths, path_key);

	if (image && image->state == IMAGE_UNREAD)
		image->place = place;
	if (image && !first)
		hashmap_put(&ids->paths, path_key, image);
	if (!image || !first || is_same_file(&first->place.identity, &place.identity))
		return NULL;
	image->contested_in = ids->file;
	images_read(&ids->images, image, &place, false);
	return image;
}

static void write_mapping(struct build_ids *ids, const struct mmap2_record *record,
			  const struct image *image)
{
	struct mmap2_record *copy = buf_extend(&ids->out, record->header.size);

	if (!copy)
		return;
	memcpy(copy, record, record->header.size);
	if (image->state != IMAGE_KNOWN)
		return;
	copy->header.misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
	copy->build_id_size = image->id.size;
	memset(copy->reserved, 0, sizeof(copy->reserved));
	memcpy(copy->build_id, image->id.bytes, sizeof(copy->build_id));
}

static int pass_on(struct build_ids *ids, struct error *err)
{
	if (ids->out.failed)
		return error_no_memory(err);

	int rc = ids->out.size ? stage_records(ids->stage.next, ids->out.data, ids->out.size, err)
			       : 0;

	buf_clear(&ids->out);
	return rc;
}

static int ids_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	record_for_each(record, data, size) {
		const struct mmap2_record *mapping = (const void *)record;
		struct image *image = NULL;

		if (record->type == PERF_RECORD_MMAP2 &&
		    task_table_takes(record_event(ids->setup.schema, record), record) &&
		    (mapping->prot & PROT_EXEC) && is_file(mapping->path))
			image = find_contested(ids, mapping);
		if (!image)
			buf_add(&ids->out, record, record->size);
		else if (image->state != IMAGE_READING || !add_waiter(ids, image, mapping))
			write_mapping(ids, mapping, image);
	}
	return pass_on(ids, err);
}

static void add_own_entries(const struct build_ids *ids, struct buf *out, bool as_records)
{
	if (ids->kernel.size)
		build_id_add_entry(out, &ids->kernel, KERNEL_PATH, true, as_records);
	if (ids->vdso.size)
		build_id_add_entry(out, &ids->vdso, VDSO_PATH, false, as_records);
}

static void release(struct build_ids *ids, struct waiter *waiter)
{
	const struct image *image = waiter->image;

	if (waiter->record)
		write_mapping(ids, waiter->record, image);
	else if (image->state == IMAGE_KNOWN && image->contested_in != ids->file)
		build_id_add_entry(&ids->out, &image->id, image->path, false, true);
	free(waiter->record);
}

/* Writes what has its id, or has waited until `now`. */
static int release_waiters(struct build_ids *ids, uint64_t now, struct error *err)
{
	size_t kept = 0;

	images_collect(&ids->images);
	if (ids->setup.pipe && !ids->opened)
		add_own_entries(ids, &ids->out, true);
	ids->opened = true;
	for (size_t i = 0; i < ids->waiter_count; i++) {
		struct waiter *waiter = &ids->waiters[i];

		if (waiter->image->state == IMAGE_READING && now < waiter->deadline)
			ids->waiters[kept++] = *waiter;
		else
			release(ids, waiter);
	}
	ids->waiter_count = kept;
	return pass_on(ids, err);
}

static void copy_kallsyms_if_due(struct build_ids *ids)
{
	if (!ids->kallsyms_due || clock_ns(CLOCK_MONOTONIC) < ids->kallsyms_due)
		return;
	ids->kallsyms_due = 0;
	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);

	int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);

	privilege_lower(PRIVILEGE_KERNEL_SYMBOLS);
	images_copy(&ids->images, &ids->kernel, "kallsyms", KERNEL_PATH, fd);
}

static int ids_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	copy_kallsyms_if_due(ids);
	TRY(release_waiters(ids, ids->waiter_count ? clock_ns(CLOCK_MONOTONIC) : 0, err));
	ids->horizon = ids->waiter_count ? ids->waiters[0].horizon : horizon;
	return stage_round(stage->next, ids->horizon, err);
}

static int ids_flush(struct stage *stage, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	copy_kallsyms_if_due(ids);
	if (ids->hurried)
		images_wait(&ids->images, HURRIED_IDS_MS, 0);
	else
		images_wait(&ids->images, FLUSH_IDS_MS, FLUSH_COPIES_MS);
	TRY(release_waiters(ids, UINT64_MAX, err));
	return stage_flush(stage->next, err);
}

static int ids_segment(struct stage *stage, struct error *err)
{
	struct build_ids *ids = ids_of(stage);

	TRY(release_waiters(ids, UINT64_MAX, err));
	ids->file++;
	ids->opened = false;
	ids->images.changed = true;
	hashmap_clear(&ids->paths);
	if (ids->images.by_key.count > IMAGES_KEPT)
		images_forget(&ids->images);
	return stage_segment(stage->next, err);
}

static void add_entries(const struct build_ids *ids, struct buf *body, bool contested)
{
	hashmap_for_each(slot, &ids->images.by_key) {
		const struct image *image = slot->value;

		if (image->touched_in == ids->file && image->state == IMAGE_KNOWN &&
		    contested == (image->contested_in == ids->file))
			build_id_add_entry(body, &image->id, image->path, false, false);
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
	images_collect(&ids->images);
	/* This may be the file's last chance, and an id takes microseconds. A read that is stuck
	 * changes nothing, so it is waited for once. */
	if (ids->setup.segmented && ids->images.wanted_reading && ids->images.changed)
		images_wait(&ids->images, FILE_END_WAIT_MS, 0);
	if (!ids->images.changed && features_has(features, FEATURE_BUILD_ID))
		return false;
	ids->images.changed = false;

	struct buf *body = features_begin(features, FEATURE_BUILD_ID);

	/* The last entry for a path is the one that readers keep. */
	add_own_entries(ids, body, false);
	add_entries(ids, body, true);
	add_entries(ids, body, false);
	return true;
}

static int take_vmlinux(struct build_ids *ids, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct build_id id;

	if (fd < 0)
		return error_set(err, errno, "--vmlinux: cannot open %s", path);
	if (elf_build_id(fd, &id) < 0 ||
	    (ids->kernel.size && memcmp(&id, &ids->kernel, sizeof(id)) != 0)) {
		int rc = error_usage(err, "--vmlinux: %s is not the running kernel", path);

		error_hint(err, "give the uncompressed image whose build id is %s",
			   build_id_format(&ids->kernel).text);
		return rc;
	}
	ids->kernel = id;
	images_copy(&ids->images, &id, "elf", KERNEL_PATH, fd_take(&fd));
	return 0;
}

static int identify_kernel(struct build_ids *ids, struct error *err)
{
	const struct id_cache *cache = ids->images.cache;
	AUTO_CLOSE int vdso = ids->setup.vdso ? elf_open_vdso() : -1;

	elf_kernel_build_id(&ids->kernel);
	if (ids->setup.vmlinux)
		TRY(take_vmlinux(ids, ids->setup.vmlinux, err));
	if (cache && ids->setup.kernel_symbols && ids->kernel.size &&
	    !id_cache_has(cache, &ids->kernel, "kallsyms"))
		ids->kallsyms_due = clock_ns(CLOCK_MONOTONIC) +
				    (ids->setup.cache_asked ? 0 : KALLSYMS_AFTER_NS);
	if (vdso >= 0 && elf_build_id(vdso, &ids->vdso) == 0 && cache &&
	    !id_cache_has(cache, &ids->vdso, "vdso"))
		images_copy(&ids->images, &ids->vdso, "vdso", VDSO_PATH, fd_take(&vdso));
	return 0;
}

int build_ids_new(const struct build_ids_setup *setup, struct stage *next, struct build_ids **ret,
		  struct error *err)
{
	static const struct stage_ops ops = { ids_records, ids_round, ids_flush, ids_segment };
	struct build_ids *ids = calloc(1, sizeof(*ids));

	if (!ids)
		return error_no_memory(err);
	*ids = (struct build_ids){ { &ops, next }, *setup, .file = 1 };

	int rc = images_init(&ids->images, setup->cache_folder, setup->cache_cap, err);

	if (rc == 0)
		rc = identify_kernel(ids, err);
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
	images_done(&ids->images);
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

const struct images *build_ids_images(const struct build_ids *ids)
{
	return &ids->images;
}
