#include "recorder/sideband/id_cache.h"

#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/file.h"
#include "recorder/sideband/image_open.h"

#define CHUNK (256 * KIB)
#define DIRECT_ALIGNMENT 4096
#define LABEL_MAX 1024

bool id_cache_has(const struct id_cache *cache, const struct build_id *id, const char *name)
{
	struct build_id_text hex = build_id_format(id);
	char path[PATH_MAX];

	(void)snprintf(path, sizeof(path), "%s/.build-id/%.2s/%s/%s", cache->folder, hex.text,
		       hex.text + 2, name);
	return access(path, F_OK) == 0;
}

static uint64_t measure(char *folder)
{
	FTS *tree = fts_open((char *[]){ folder, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
			     NULL);
	uint64_t bytes = 0;

	if (!tree)
		return 0;
	for (const FTSENT *entry; (entry = fts_read(tree));)
		if (entry->fts_info == FTS_F)
			bytes += (uint64_t)entry->fts_statp->st_size;
	fts_close(tree);
	return bytes;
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

/* Returns the bytes read, fewer than CHUNK only at the end. */
static ssize_t read_chunk(int fd, uint8_t *chunk, uint64_t offset)
{
	size_t size = 0;

	for (bool retried = false; size < CHUNK;) {
		ssize_t got = pread(fd, chunk + size, CHUNK - size, (off_t)(offset + size));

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

static int copy(struct id_cache *cache, int from, int to)
{
	struct stat status;

	if (fstat(from, &status) < 0)
		return -errno;
	if (cache->used + (uint64_t)status.st_size > cache->cap)
		return -EFBIG;
	if (status.st_size && ioctl(to, FICLONE, from) == 0) {
		cache->used += (uint64_t)status.st_size;
		return 0;
	}

	AUTO_FREE uint8_t *chunk = aligned_alloc(DIRECT_ALIGNMENT, CHUNK);
	uint64_t size = 0;

	if (!chunk)
		return -ENOMEM;
	set_direct(from, true);
	set_direct(to, true);
	for (ssize_t got = CHUNK; got == CHUNK; size += (uint64_t)got) {
		got = cache->cancelled ? -ECANCELED : read_chunk(from, chunk, size);
		TRY((int)got);
		if (cache->used + size + (uint64_t)got > cache->cap)
			return -EFBIG;
		TRY(write_chunk(to, chunk, (size_t)got, size));
	}
	if (ftruncate(to, (off_t)size) < 0)
		return -errno;
	cache->used += size;
	return 0;
}

/* The file gets its name only once it is whole. */
static int store(struct id_cache *cache, int folder, const char *name, int from)
{
	/* An unnamed file can be linked only through /proc. */
	AUTO_CLOSE int to = access("/proc/self/fd", F_OK) == 0
				    ? openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600)
				    : -1;
	char temporary[32];

	if (to >= 0) {
		TRY(copy(cache, from, to));
		(void)snprintf(temporary, sizeof(temporary), "/proc/self/fd/%d", to);
		return linkat(AT_FDCWD, temporary, folder, name, AT_SYMLINK_FOLLOW) < 0 &&
				       errno != EEXIST
			       ? -errno
			       : 0;
	}
	(void)snprintf(temporary, sizeof(temporary), ".part-%d", getpid());
	to = openat(folder, temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
	if (to < 0)
		return -errno;

	int rc = copy(cache, from, to);

	if (rc == 0 && renameat(folder, temporary, folder, name) < 0)
		rc = -errno;
	if (rc < 0)
		unlinkat(folder, temporary, 0);
	return rc;
}

static int link_entry(int root, const char *hex, const char *label)
{
	char path[PATH_MAX];

	(void)snprintf(path, sizeof(path), ".build-id/%.2s", hex);

	AUTO_CLOSE int links = make_folders(root, path, O_NOFOLLOW);

	TRY(links);
	(void)snprintf(path, sizeof(path), "../../%s", label);
	/* A link that is there leads to a folder without this image. */
	unlinkat(links, hex + 2, 0);
	return symlinkat(path, links, hex + 2) < 0 && errno != EEXIST ? -errno : 0;
}

int id_cache_add(struct id_cache *cache, const struct build_id *id, const char *name,
		 const char *path, int fd)
{
	struct build_id_text hex = build_id_format(id);
	AUTO(buf_done) struct buf label = { 0 };

	if (id->size < 2) /* it could not be split into a folder and a name */
		return -EINVAL;
	if (id_cache_has(cache, id, name))
		return 0;

	AUTO_CLOSE int root = make_folders(AT_FDCWD, cache->folder, 0);

	TRY(root);
	if (!cache->measured)
		cache->used = measure(cache->folder);
	cache->measured = true;
	if (cache->used >= cache->cap)
		return -EFBIG;
	make_label(&label, path, hex.text);
	if (label.failed)
		return -ENOMEM;

	AUTO_CLOSE int folder = make_folders(root, buf_text(&label), O_NOFOLLOW);

	TRY(folder);
	TRY(store(cache, folder, name, fd));
	return link_entry(root, hex.text, buf_text(&label));
}
