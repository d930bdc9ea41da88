#include "recorder/stacks/cfi_store.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/shortage.h"

#define VDSO_PATH "[vdso]"
#define TRIES_MAX 8 /* through one process after another */
#define BYTES_PER_IMAGE 256

struct image {
	uint64_t key;
	struct cfi *cfi; /* or NULL */
	struct edition edition;
	int error;            /* a positive errno, if there is no CFI for want of the file */
	bool loading, listed; /* the second, for a look at its edition */
	unsigned tries;
	uint32_t tried_pid;
	uint64_t checked_at; /* it is right for the mappings up to this time */
	uint64_t used_by;    /* a walk's number */
};

/* The worker uses only the job, so that it can be left behind. */
struct load {
	struct job job;
	struct cfi_store *store;
	struct image *image;
	const struct machine *machine;
	struct image_place place;
	bool same_kernel, has_edition;
	struct edition edition;
	struct cfi *cfi;
	int rc;
	char cached[PATH_MAX]; /* where the build-id cache would have it, or empty */
	char path[];
};

static bool is_vdso(const char *path)
{
	return !strcmp(path, VDSO_PATH);
}

static struct build_id id_of(const union file_identity *identity)
{
	struct build_id id = { MIN(identity->build_id_size, BUILD_ID_SIZE_MAX) };

	memcpy(id.bytes, identity->build_id, id.size);
	return id;
}

static int open_vdso(const struct load *load)
{
	AUTO_CLOSE int fd = elf_open_vdso();
	struct build_id own, wanted = id_of(&load->place.identity);

	TRY(fd);
	if (!load->place.by_build_id)
		return load->same_kernel ? fd_take(&fd) : -ESTALE;
	if (elf_build_id(fd, &own) < 0 || memcmp(own.bytes, wanted.bytes, sizeof(own.bytes)) != 0)
		return -ESTALE;
	return fd_take(&fd);
}

static int open_file(const struct load *load)
{
	int fd = is_vdso(load->path) ? open_vdso(load) : image_open(&load->place, load->path);
	int copy = fd < 0 && *load->cached ? image_open(&load->place, load->cached) : -1;

	return copy >= 0 ? copy : fd;
}

static void run_load(struct job *job)
{
	struct load *load = CONTAINER_OF(job, struct load, job);
	AUTO_CLOSE int fd = open_file(load);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0) {
		load->rc = fd < 0 ? fd : -errno;
		return;
	}

	struct edition edition = edition_of(&status);

	if (load->has_edition && edition_equal(&edition, &load->edition))
		return;
	load->has_edition = false;
	load->edition = edition;
	load->rc = cfi_open(fd, load->machine, is_vdso(load->path), &load->cfi);
}

/* A JIT may keep its code in a file, or in shared memory that looks like one. */
static bool holds_jit_code(const struct load *load)
{
	return load->rc == -ENOEXEC || !strncmp(load->path, "/memfd:", strlen("/memfd:"));
}

static void note_unreadable(struct cfi_store_stats *stats, const struct load *load)
{
	struct unreadable_file file = { .error = -load->rc };

	(void)snprintf(file.path, sizeof(file.path), "%s", load->path);
	for (size_t i = 0; i < stats->unreadable_count; i++)
		if (!strcmp(stats->unreadable[i].path, file.path))
			return;
	if (stats->unreadable_count < UNREADABLE_NAMED)
		stats->unreadable[stats->unreadable_count++] = file;
}

static void finish_load(struct job *job)
{
	AUTO_FREE struct load *load = CONTAINER_OF(job, struct load, job);
	struct image *image = load->image;

	image->loading = false;
	shortage_note(load->rc);
	/* Unless the file is seen to have changed, what was read of it stands. */
	if (load->has_edition)
		return;
	cfi_free(image->cfi);
	image->cfi = load->cfi;
	image->edition = load->edition;
	image->error = holds_jit_code(load) ? 0 : -load->rc;
	load->store->stats.files_read += !load->rc;
	if (image->error)
		note_unreadable(&load->store->stats, load);
}

static uint64_t path_key(const char *path)
{
	return hash_bytes(path, image_path_length(path));
}

static struct image_place place_of(const struct cfi_store *store, uint32_t pid,
				   const struct mapping *mapping)
{
	const struct mapped_file *file = mapping->file;
	const union file_identity *expected = hashmap_get(&store->ids, path_key(file->path));
	/* No process has the id 0, so a capture's own pids lead to nothing on this host. */
	struct image_place place = { file->identity, mapping->misc & PERF_RECORD_MISC_MMAP_BUILD_ID,
				     store->live ? pid : 0, mapping->start, mapping->end };

	if (expected && !place.by_build_id) {
		place.identity = *expected;
		place.by_build_id = true;
	}
	if (file->mapped_at && store->wall_offset)
		place.mapped_by = file->mapped_at + store->wall_offset;
	return place;
}

static void name_cached_copy(const struct cfi_store *store, struct load *load)
{
	struct build_id id = id_of(&load->place.identity);
	struct build_id_text hex = build_id_format(&id);

	if (store->cache_folder && load->place.by_build_id)
		(void)snprintf(load->cached, sizeof(load->cached), "%s/.build-id/%.2s/%s/%s",
			       store->cache_folder, hex.text, hex.text + 2,
			       is_vdso(load->path) ? "vdso" : "elf");
}

static void begin_load(struct cfi_store *store, struct image *image, uint32_t pid,
		       const struct mapping *mapping)
{
	size_t size = strlen(mapping->file->path) + 1;
	struct load *load = malloc(sizeof(*load) + size);

	image->tries++;
	image->tried_pid = pid;
	image->checked_at = MAX(store->now, mapping->file->mapped_at);
	if (!load) {
		shortage_note(-ENOMEM);
		image->error = image->cfi ? 0 : ENOMEM;
		return;
	}
	*load = (struct load){ .job = { run_load, finish_load },
			       .store = store,
			       .image = image,
			       .machine = store->machine,
			       .place = place_of(store, pid, mapping),
			       .same_kernel = store->same_kernel,
			       .has_edition = image->cfi,
			       .edition = image->edition };
	memcpy(load->path, mapping->file->path, size);
	name_cached_copy(store, load);
	image->loading = true;
	worker_submit(store->worker, &load->job);
}

/* A file that the look at editions could not vouch for is opened, and read only if it differs. */
static bool needs_load(const struct cfi_store *store, const struct image *image, uint32_t pid,
		       const struct mapped_file *file)
{
	if (!image->tries)
		return true;
	if (image->loading || !store->live || file->path[0] != '/')
		return false;
	return file->mapped_at > image->checked_at ||
	       (image->error && pid != image->tried_pid && image->tries < TRIES_MAX);
}

static struct image *add_image(struct cfi_store *store, uint64_t key)
{
	AUTO_FREE struct image *image = calloc(1, sizeof(*image));

	if (!image || hashmap_put(&store->images, key, image) < 0) {
		shortage_note(-ENOMEM);
		return NULL;
	}
	image->key = key;
	return TAKE(image);
}

enum walk_end cfi_store_find(struct cfi_store *store, uint32_t pid, const struct mapping *mapping,
			     struct cfi **ret)
{
	const struct mapped_file *file = mapping->file;

	*ret = NULL;
	if (file->anonymous || (file->path[0] != '/' && !is_vdso(file->path)))
		return WALK_GOES_ON;

	struct image *image = hashmap_get(&store->images, file->key) ?: add_image(store, file->key);

	if (!image)
		return WALK_UNREADABLE;
	image->used_by = store->walk_number;
	if (needs_load(store, image, pid, file)) {
		if (image->listed && store->editions.looking)
			return WALK_PENDING;
		begin_load(store, image, pid, mapping);
	}
	if (image->loading)
		return WALK_PENDING;
	*ret = image->cfi;
	return image->error ? WALK_UNREADABLE : WALK_GOES_ON;
}

void cfi_store_note_mapping(struct cfi_store *store, const struct mmap2_record *record,
			    uint64_t time)
{
	const void *identity = (const char *)record + offsetof(struct mmap2_record, major);

	if (!store->live || !(record->prot & PROT_EXEC) || record->path[0] != '/')
		return;

	struct image *image = hashmap_get(&store->images, mapped_file_key(identity, record->path));

	store->editions.newest = MAX(store->editions.newest, time);
	if (image && image->cfi && !image->listed)
		image->listed = editions_add(&store->editions, image->key, record->path);
}

static void note_edition(struct editions *editions, uint64_t key, const struct edition *found,
			 uint64_t after)
{
	struct image *image =
		hashmap_get(&CONTAINER_OF(editions, struct cfi_store, editions)->images, key);

	if (!image)
		return;
	image->listed = false;
	if (image->cfi && edition_equal(found, &image->edition))
		image->checked_at = MAX(image->checked_at, after);
}

void cfi_store_check_mapped(struct cfi_store *store)
{
	editions_look(&store->editions, store->worker, note_edition);
}

int cfi_store_expect(struct cfi_store *store, const char *path, const uint8_t *id, size_t size)
{
	union file_identity *identity = hashmap_get(&store->ids, path_key(path));

	if (!identity) {
		identity = malloc(sizeof(*identity));
		if (!identity || hashmap_put(&store->ids, path_key(path), identity) < 0) {
			free(identity);
			return -ENOMEM;
		}
	}
	*identity = (union file_identity){ .build_id_size = (uint8_t)MIN(size, BUILD_ID_SIZE_MAX) };
	memcpy(identity->build_id, id, identity->build_id_size);
	return 0;
}

static size_t image_bytes(const struct image *image)
{
	return BYTES_PER_IMAGE + (image->cfi ? cfi_bytes(image->cfi) : 0);
}

static void image_free(struct image *image)
{
	cfi_free(image->cfi);
	free(image);
}

static int compare_use(const void *left, const void *right)
{
	const struct image *const *a = left, *const *b = right;

	return ((*a)->used_by > (*b)->used_by) - ((*a)->used_by < (*b)->used_by);
}

/* The least recently used go first, and a quarter of the cap is freed, so that this stays rare. */
static void evict(struct cfi_store *store, size_t bytes)
{
	AUTO_FREE struct image **idle = calloc(store->images.count, sizeof(struct image *));
	size_t count = 0;

	if (!idle)
		return;
	hashmap_for_each(slot, &store->images) {
		struct image *image = slot->value;

		if (!image->loading && image->used_by != store->walk_number)
			idle[count++] = image;
	}
	qsort(idle, count, sizeof(struct image *), compare_use);
	for (size_t i = 0; i < count && bytes > store->cap / 4 * 3; i++) {
		bytes -= image_bytes(idle[i]);
		image_free(hashmap_remove(&store->images, idle[i]->key));
		store->stats.evictions++;
	}
}

void cfi_store_shrink(struct cfi_store *store)
{
	size_t bytes = 0;

	hashmap_for_each(slot, &store->images)
		bytes += image_bytes(slot->value);
	if (bytes > store->cap)
		evict(store, bytes);
}

void cfi_store_done(struct cfi_store *store)
{
	hashmap_for_each(slot, &store->images)
		image_free(slot->value);
	hashmap_for_each(slot, &store->ids)
		free(slot->value);
	hashmap_done(&store->images);
	hashmap_done(&store->ids);
	editions_done(&store->editions);
}
