#include "recorder/stacks/cfi_store.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/shortage.h"

#define BYTES_PER_IMAGE 256

struct cfi_file {
	uint64_t key;
	struct cfi *cfi; /* or NULL */
	int error;       /* a positive errno, if there is no CFI for want of the file */
	bool loading;
	unsigned tries;
	uint32_t tried_pid;
	_Atomic uint64_t used_by; /* a walk's number */
	uint64_t tried_by;
};

/* The worker uses only the job, so that it can be left behind. */
struct cfi_job {
	struct job job;
	struct cfi_store *store;
	struct cfi_file *image;
	const struct machine *machine;
	struct image_ref *ref;
	struct cfi *cfi;
	int rc;
};

static void run_load(struct job *job)
{
	struct cfi_job *load = CONTAINER_OF(job, struct cfi_job, job);
	AUTO_CLOSE int fd = image_open(load->ref);

	load->rc = fd < 0 ? fd
			  : cfi_open(fd, load->machine, !strcmp(load->ref->path, VDSO_PATH),
				     &load->cfi);

	AUTO_CLOSE int debug = load->rc < 0 ? -1 : image_open_debug(load->ref, fd, ".debug_frame");

	if (debug >= 0)
		cfi_add_debug_file(load->cfi, debug);
}

/* A JIT may keep its code in a file, or in shared memory that looks like one. */
static bool holds_jit_code(const struct cfi_job *load)
{
	return load->rc == -ENOEXEC || !strncmp(load->ref->path, "/memfd:", strlen("/memfd:"));
}

static void note_unreadable(struct cfi_store_stats *stats, const struct cfi_job *load)
{
	struct unreadable_file file = { .error = -load->rc };

	(void)snprintf(file.path, sizeof(file.path), "%s", load->ref->path);
	for (size_t i = 0; i < stats->unreadable_count; i++)
		if (!strcmp(stats->unreadable[i].path, file.path))
			return;
	if (stats->unreadable_count < UNREADABLE_NAMED)
		stats->unreadable[stats->unreadable_count++] = file;
}

static void finish_load(struct job *job)
{
	AUTO_FREE struct cfi_job *load = CONTAINER_OF(job, struct cfi_job, job);
	struct cfi_file *image = load->image;

	image->loading = false;
	shortage_note(load->rc);
	image->cfi = load->cfi;
	image->error = holds_jit_code(load) ? 0 : -load->rc;
	load->store->stats.files_read += !load->rc;
	if (image->error)
		note_unreadable(&load->store->stats, load);
	free(load->ref);
}

static struct image_ref *image_of(const struct cfi_store *store, uint32_t pid,
				  const struct mapping *mapping)
{
	const struct mapped_file *file = mapping->file;
	struct image_ref ref =
		image_catalog_ref(&store->catalog, file->path, mapping->misc, &file->identity);

	ref.pid = store->live ? pid : 0;
	ref.start = mapping->start;
	ref.end = mapping->end;
	return image_ref_copy(&ref);
}

static void begin_load(struct cfi_store *store, struct cfi_file *image, uint32_t pid,
		       const struct mapping *mapping)
{
	AUTO_FREE struct image_ref *ref = image_of(store, pid, mapping);
	struct cfi_job *load = ref ? malloc(sizeof(*load)) : NULL;

	image->tries++;
	image->tried_pid = pid;
	image->tried_by = store->walk_number;
	if (!load) {
		shortage_note(-ENOMEM);
		image->error = ENOMEM;
		return;
	}
	*load = (struct cfi_job){ .job = { run_load, finish_load },
				  .store = store,
				  .image = image,
				  .machine = store->machine,
				  .ref = TAKE(ref) };
	image->loading = true;
	worker_submit(store->worker, &load->job);
}

static bool needs_load(const struct cfi_store *store, const struct cfi_file *image, uint32_t pid)
{
	if (!image->tries)
		return true;
	return store->live && image->error && !image->loading && pid != image->tried_pid &&
	       (image->tries < CFI_PROMPT_TRIES ||
		store->walk_number - image->tried_by >= CFI_WALKS_BETWEEN_TRIES);
}

static struct cfi_file *add_image(struct cfi_store *store, uint64_t key)
{
	struct cfi_file *image = hashmap_get_or_add(&store->images, key, sizeof(*image));

	if (!image) {
		shortage_note(-ENOMEM);
		return NULL;
	}
	image->key = key;
	return image;
}

static bool has_file(const struct mapped_file *file)
{
	return !file->anonymous && (file->path[0] == '/' || !strcmp(file->path, VDSO_PATH));
}

/* Workers share the image's cache line, so it is written only to change it. */
static enum walk_end use_image(const struct cfi_store *store, struct cfi_file *image,
			       struct cfi **ret)
{
	if (atomic_load_explicit(&image->used_by, memory_order_relaxed) != store->walk_number)
		atomic_store_explicit(&image->used_by, store->walk_number, memory_order_relaxed);
	if (image->loading)
		return WALK_PENDING;
	*ret = image->cfi;
	return image->error ? WALK_UNREADABLE : WALK_GOES_ON;
}

enum walk_end cfi_store_peek(const struct cfi_store *store, uint32_t pid,
			     const struct mapping *mapping, struct cfi **ret)
{
	*ret = NULL;
	if (!has_file(mapping->file))
		return WALK_GOES_ON;

	struct cfi_file *image = hashmap_get(&store->images, mapping->file->key);

	return !image || needs_load(store, image, pid) ? WALK_PENDING
						       : use_image(store, image, ret);
}

enum walk_end cfi_store_find(struct cfi_store *store, uint32_t pid, const struct mapping *mapping,
			     struct cfi **ret)
{
	enum walk_end end = cfi_store_peek(store, pid, mapping, ret);

	if (end != WALK_PENDING)
		return end;

	struct cfi_file *image = add_image(store, mapping->file->key);

	if (!image)
		return WALK_UNREADABLE;
	if (needs_load(store, image, pid))
		begin_load(store, image, pid, mapping);
	return use_image(store, image, ret);
}

static size_t image_bytes(const struct cfi_file *image)
{
	return BYTES_PER_IMAGE + (image->cfi ? cfi_bytes(image->cfi) : 0);
}

static void image_free(struct cfi_file *image)
{
	cfi_free(image->cfi);
	free(image);
}

static int compare_use(const void *left, const void *right)
{
	const struct cfi_file *const *a = left, *const *b = right;

	return ((*a)->used_by > (*b)->used_by) - ((*a)->used_by < (*b)->used_by);
}

/* The least recently used go first, and a quarter of the cap is freed, so that this stays rare. */
static void evict(struct cfi_store *store, size_t bytes)
{
	AUTO_FREE struct cfi_file **idle = calloc(store->images.count, sizeof(struct cfi_file *));
	size_t count = 0;

	if (!idle)
		return;
	hashmap_for_each(slot, &store->images) {
		struct cfi_file *image = slot->value;

		if (!image->loading && image->used_by != store->walk_number)
			idle[count++] = image;
	}
	qsort(idle, count, sizeof(struct cfi_file *), compare_use);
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
	hashmap_done(&store->images);
	image_catalog_done(&store->catalog);
}
