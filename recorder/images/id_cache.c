#include "recorder/images/id_cache.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/file.h"
#include "recorder/images/elf_file.h"
#include "recorder/images/id_cache_room.h"
#include "recorder/images/image.h"

/* A copy costs by its requests, not its bytes, and a huge page reaches the disk as one piece. */
#define SMALL_CHUNK (256 * KIB)
#define HUGE_CHUNK (2 * MIB)
#define DIRECT_ALIGNMENT 4096
#define LABEL_MAX 1024
#define LINK_PREFIX "../../"

static const char *const entry_names[] = { "elf", "debug", "vdso", "kallsyms", "code" };

struct copy_buffer {
	uint8_t *data;
	size_t size;
};

struct id_cache *id_cache_new(const char *folder, uint64_t cap, bool evicts)
{
	size_t size = strlen(folder) + 1;
	struct id_cache *cache = calloc(1, sizeof(*cache) + size);

	if (!cache)
		return NULL;
	cache->cap = cap;
	cache->evicts = evicts;
	pthread_mutex_init(&cache->lock, NULL);
	memcpy(cache->folder, folder, size);
	return cache;
}

void id_cache_free(struct id_cache *cache)
{
	if (cache)
		pthread_mutex_destroy(&cache->lock);
	free(cache);
}

const char *id_cache_folder(struct buf *out, const char *given)
{
	const char *home = getenv("HOME");

	buf_clear(out);
	if (given)
		buf_printf(out, "%s", given);
	else if (home && *home)
		buf_printf(out, "%s/.debug", home);
	return out->size ? buf_text(out) : NULL;
}

struct id_cache_path id_cache_path(const char *folder, const struct build_id *id,
				   enum cache_entry entry)
{
	struct build_id_text hex = build_id_format(id);
	struct id_cache_path path;

	/* The kernel's link may lead to its vmlinux, which is in another folder. */
	(void)snprintf(path.text, sizeof(path.text), "%s/" KERNEL_PATH "/%s/%s", folder, hex.text,
		       entry_names[entry]);
	if (entry != CACHE_KALLSYMS || access(path.text, F_OK) < 0)
		(void)snprintf(path.text, sizeof(path.text), "%s/.build-id/%.2s/%s/%s", folder,
			       hex.text, hex.text + 2, entry_names[entry]);
	return path;
}

/* lrec's own copies are images, and are told by their mode so that none has to be read. */
static bool is_debug_file(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0 || status.st_mode == (S_IFREG | CACHE_ENTRY_MODE))
		return false;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	return fd >= 0 && elf_is_debug_only(fd);
}

static enum cache_entry entry_to_fill(const struct id_cache *cache, const struct build_id *id,
				      enum cache_entry entry)
{
	return entry == CACHE_ELF && is_debug_file(id_cache_path(cache->folder, id, entry).text)
		       ? CACHE_CODE
		       : entry;
}

bool id_cache_has(const struct id_cache *cache, const struct build_id *id, enum cache_entry entry)
{
	struct id_cache_path path =
		id_cache_path(cache->folder, id, entry_to_fill(cache, id, entry));
	struct stat status;

	if (cache->evicts)
		utimensat(AT_FDCWD, path.text, NULL, AT_SYMLINK_NOFOLLOW);
	if (access(path.text, F_OK) == 0)
		return true;
	/* In the cache of a perf before 4.8, what is now an entry's folder is the file itself. */
	*strrchr(path.text, '/') = '\0';
	return stat(path.text, &status) == 0 && S_ISREG(status.st_mode);
}

/* Raises a copy's share of the cap, *claimed, to `size`. Returns 0 or -EFBIG. */
static int claim(struct id_cache *cache, uint64_t *claimed, uint64_t size)
{
	uint64_t more = size - MIN(size, *claimed);

	pthread_mutex_lock(&cache->lock);
	if (!cache->measured)
		cache->used = id_cache_measure(cache->folder);
	cache->measured = true;
	/* An eighth more than is needed, since each eviction walks the whole cache. */
	if (cache->evicts && size <= cache->cap && cache->used + more > cache->cap) {
		struct cache_eviction done = id_cache_evict(
			cache->folder, cache->used + more - cache->cap, cache->cap / 8);

		cache->evictions += done.images;
		cache->used = done.bytes_left + cache->under_way;
	}

	bool fits = cache->used <= cache->cap && more <= cache->cap - cache->used;

	if (fits) {
		cache->used += more;
		cache->under_way += more;
		*claimed += more;
	}
	pthread_mutex_unlock(&cache->lock);
	return fits ? 0 : -EFBIG;
}

static void end_claim(struct id_cache *cache, uint64_t claimed, bool stored)
{
	pthread_mutex_lock(&cache->lock);
	cache->under_way -= claimed;
	cache->used -= stored ? 0 : claimed;
	pthread_mutex_unlock(&cache->lock);
}

/* Makes and opens folders below `base`, or AT_FDCWD. Only the user's own path may follow links. */
static int make_folders(int base, const char *path, int flags)
{
	AUTO_FREE char *copy = strdup(path);
	AUTO_CLOSE int at = openat(base, *path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);

	if (!copy || at < 0)
		return -errno;
	for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
		if (!*part)
			continue;

		int made = mkdirat(at, part, 0700) < 0 ? errno : 0;
		int next = openat(at, part, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);

		if (next < 0)
			return errno == ENOENT && made ? -made : -errno;
		fd_close(&at);
		at = next;
	}
	return fd_take(&at);
}

/* The entry's folder below the cache. No part of it starts with a dot, which rules out both ".."
 * and ".build-id". */
static void make_label(struct buf *label, const char *path, const char *hex)
{
	size_t length = image_path_length(path), part = 0;

	for (size_t i = 0; i < MIN(length, LABEL_MAX); i++) {
		if (path[i] == '/' && !part)
			continue;
		part = path[i] == '/' ? 0 : part + 1;
		if (part <= NAME_MAX)
			buf_add(label, part == 1 && path[i] == '.' ? "_" : &path[i], 1);
	}
	buf_printf(label, "%s%s", part ? "/" : "", hex);
}

static void set_direct(int fd, bool direct)
{
	fcntl(fd, F_SETFL, direct ? O_DIRECT : 0);
}

/* Its data is NULL without memory. Linux aligns such a mapping for a huge page since 6.7. */
static struct copy_buffer chunk_for(uint64_t file_size)
{
	size_t size = file_size > SMALL_CHUNK ? HUGE_CHUNK : SMALL_CHUNK;
	void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (data == MAP_FAILED)
		return (struct copy_buffer){ 0 };
	if (size == HUGE_CHUNK)
		madvise(data, size, MADV_HUGEPAGE);
	/* A fork during a direct read must not share these pages. */
	madvise(data, size, MADV_DONTFORK);
	return (struct copy_buffer){ data, size };
}

static void chunk_done(struct copy_buffer *chunk)
{
	if (chunk->data)
		munmap(chunk->data, chunk->size);
}

/* Returns the bytes read, which fill the chunk except at the end. */
static ssize_t read_chunk(int fd, struct copy_buffer chunk, uint64_t offset)
{
	size_t size = 0;

	for (bool retried = false; size < chunk.size;) {
		ssize_t got =
			pread(fd, chunk.data + size, chunk.size - size, (off_t)(offset + size));

		if (got < 0 && errno == EINVAL && !retried) {
			set_direct(fd, false);
			retried = true;
			continue;
		}
		if (got <= 0)
			return got < 0 ? -errno : (ssize_t)size;
		size += (size_t)got;
	}
	return (ssize_t)size;
}

static int write_chunk(int fd, uint8_t *chunk, size_t size, uint64_t offset)
{
	size_t padded = align_up(size, DIRECT_ALIGNMENT);

	memset(chunk + size, 0, padded - size);

	int rc = file_write_at(fd, chunk, padded, offset);

	if (rc != -EINVAL)
		return rc;
	set_direct(fd, false);
	return file_write_at(fd, chunk, size, offset);
}

/* *claimed starts as the file's size, which for one in /proc is 0. */
static int copy(struct id_cache *cache, int from, int to, uint64_t *claimed)
{
	if (*claimed && ioctl(to, FICLONE, from) == 0)
		return 0;

	AUTO(chunk_done) struct copy_buffer chunk = chunk_for(*claimed);
	uint64_t size = 0;

	if (!chunk.data)
		return -ENOMEM;
	set_direct(from, true);
	set_direct(to, true);
	for (ssize_t got = (ssize_t)chunk.size; got == (ssize_t)chunk.size; size += (uint64_t)got) {
		got = cache->cancelled ? -ECANCELED : read_chunk(from, chunk, size);
		TRY((int)got);
		TRY(claim(cache, claimed, size + (uint64_t)got));
		TRY(write_chunk(to, chunk.data, (size_t)got, size));
	}
	return ftruncate(to, (off_t)size) < 0 ? -errno : 0;
}

/* The file gets its name only once it is whole. */
static int store(struct id_cache *cache, int folder, const char *name, int from, uint64_t *claimed)
{
	/* An unnamed file can be linked only through /proc. */
	AUTO_CLOSE int to =
		access("/proc/self/fd", F_OK) == 0
			? openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, CACHE_ENTRY_MODE)
			: -1;
	char temporary[32];

	if (to >= 0) {
		TRY(copy(cache, from, to, claimed));
		return linkat(AT_FDCWD, descriptor_path(to).text, folder, name, AT_SYMLINK_FOLLOW) <
					       0 &&
				       errno != EEXIST
			       ? -errno
			       : 0;
	}
	(void)snprintf(temporary, sizeof(temporary), ".part-%d", gettid());
	to = openat(folder, temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, CACHE_ENTRY_MODE);
	if (to < 0)
		return -errno;

	int rc = copy(cache, from, to, claimed);

	/* Not every filesystem has RENAME_NOREPLACE, or links. */
	if (rc == 0 && faccessat(folder, name, F_OK, 0) < 0 &&
	    renameat(folder, temporary, folder, name) < 0)
		rc = -errno;
	unlinkat(folder, temporary, 0);
	return rc;
}

/* Puts in `label` the folder that an id already has, if any. Gives -EEXIST for one that is not
 * plainly inside the cache. */
static int find_label(int links, const char *hex, struct buf *label)
{
	char target[PATH_MAX] = "";
	const char *inside = target + strlen(LINK_PREFIX);

	if (faccessat(links, hex + 2, F_OK, 0) < 0)
		return errno == ENOENT ? 0 : -errno;
	if (readlinkat(links, hex + 2, target, sizeof(target) - 1) < 0)
		buf_printf(label, ".build-id/%.2s/%s", hex, hex + 2);
	else if (!strncmp(target, LINK_PREFIX, strlen(LINK_PREFIX)) && !strstr(inside - 1, "/.."))
		buf_printf(label, "%s", inside + strspn(inside, "/"));
	else
		return -EEXIST;
	return 0;
}

static int link_entry(int links, const char *hex, const char *label)
{
	char target[PATH_MAX];

	(void)snprintf(target, sizeof(target), LINK_PREFIX "%s", label);
	if (symlinkat(target, links, hex + 2) == 0 || faccessat(links, hex + 2, F_OK, 0) == 0)
		return 0;
	unlinkat(links, hex + 2, 0); /* it leads nowhere */
	return symlinkat(target, links, hex + 2) < 0 && errno != EEXIST ? -errno : 0;
}

static int add_entry(struct id_cache *cache, const char *hex, enum cache_entry entry,
		     const char *path, int fd, uint64_t *claimed)
{
	AUTO(buf_done) struct buf label = { 0 };
	AUTO_CLOSE int root = make_folders(AT_FDCWD, cache->folder, 0);
	char links_path[16];

	TRY(root);
	(void)snprintf(links_path, sizeof(links_path), ".build-id/%.2s", hex);

	AUTO_CLOSE int links = make_folders(root, links_path, O_NOFOLLOW);

	TRY(links);
	if (entry != CACHE_KALLSYMS)
		TRY(find_label(links, hex, &label));
	if (!label.size)
		make_label(&label, path, hex);
	if (label.failed)
		return -ENOMEM;

	AUTO_CLOSE int folder = make_folders(root, buf_text(&label), O_NOFOLLOW);

	TRY(folder);
	TRY(store(cache, folder, entry_names[entry], fd, claimed));
	return link_entry(links, hex, buf_text(&label));
}

int id_cache_add(struct id_cache *cache, const struct build_id *id, enum cache_entry entry,
		 const char *path, int fd)
{
	struct stat status;
	uint64_t claimed = 0;

	if (id->size < 2) /* it could not be split into a folder and a name */
		return -EINVAL;
	if (fstat(fd, &status) < 0)
		return -errno;
	TRY(claim(cache, &claimed, (uint64_t)status.st_size));

	int rc = add_entry(cache, build_id_format(id).text, entry_to_fill(cache, id, entry), path,
			   fd, &claimed);

	end_claim(cache, claimed, rc == 0);
	return rc;
}
