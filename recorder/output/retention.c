#include "recorder/output/retention.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/format.h"
#include "recorder/output/place.h"

struct old_segment {
	size_t path_at; /* in the inventory's `paths` */
	struct timespec time;
	uint64_t size;
};

struct inventory {
	struct old_segment *segments;
	size_t count, capacity;
	struct buf paths;
};

static void inventory_done(struct inventory *inventory)
{
	free(inventory->segments);
	buf_done(&inventory->paths);
}

static bool is_segment_name(const char *name, const char *output_name)
{
	size_t length = strlen(output_name);

	if (strncmp(name, output_name, length) != 0 || name[length] != '.')
		return false;
	return strspn(name + length + 1, "0123456789") == STAMP_DIGITS &&
	       !name[length + 1 + STAMP_DIGITS];
}

/* A name proves little, so only a regular file that is a capture is ever deleted. */
static bool is_capture(const char *path, struct stat *ret)
{
	uint64_t magic;

	if (lstat(path, ret) < 0 || !S_ISREG(ret->st_mode))
		return false;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);

	return fd >= 0 && file_read_at(fd, &magic, sizeof(magic), 0) == 0 && magic == FILE_MAGIC;
}

static int list_one(struct inventory *inventory, const char *folder, const char *name)
{
	size_t path_at = inventory->paths.size;
	struct stat status;

	buf_printf(&inventory->paths, "%s%s%c", folder, name, '\0');
	if (inventory->paths.failed)
		return -ENOMEM;
	if (!is_capture((const char *)inventory->paths.data + path_at, &status))
		return 0;
	TRY(ARRAY_RESERVE(inventory->segments, inventory->capacity, inventory->count + 1));
	inventory->segments[inventory->count++] =
		(struct old_segment){ path_at, status.st_mtim, (uint64_t)status.st_size };
	return 0;
}

static int list_segments(const char *output_path, struct inventory *inventory)
{
	const char *name = strrchr(output_path, '/') ? strrchr(output_path, '/') + 1 : output_path;
	AUTO_FREE char *folder = strndup(output_path, (size_t)(name - output_path));
	DIR *entries = folder ? opendir(*folder ? folder : ".") : NULL;
	int rc = 0;

	if (!entries)
		return -errno;
	for (const struct dirent *entry; rc == 0 && (entry = readdir(entries));)
		if (is_segment_name(entry->d_name, name))
			rc = list_one(inventory, folder, entry->d_name);
	closedir(entries);
	return rc;
}

/* Names are in local time, which can go back. They only settle ties. */
static int compare_age(const void *left, const void *right, void *paths)
{
	const struct old_segment *a = left, *b = right;

	if (a->time.tv_sec != b->time.tv_sec)
		return a->time.tv_sec < b->time.tv_sec ? -1 : 1;
	if (a->time.tv_nsec != b->time.tv_nsec)
		return a->time.tv_nsec < b->time.tv_nsec ? -1 : 1;
	return strcmp((const char *)paths + a->path_at, (const char *)paths + b->path_at);
}

static int delete_segment(const char *path, struct buf *deleted, struct error *err)
{
	struct stat status;

	/* A hook may have shipped it already. */
	if (!is_capture(path, &status))
		return 0;
	if (unlink(path) < 0)
		return errno == ENOENT
			       ? 0
			       : error_set(err, errno, "cannot delete the old segment %s", path);
	buf_add(deleted, path, strlen(path) + 1);
	return 0;
}

static int limit_total(uint64_t max_total, const char *output_path, const char *new_segment,
		       struct buf *deleted, struct error *err)
{
	AUTO(inventory_done) struct inventory inventory = { 0 };
	uint64_t total = 0;
	int rc = list_segments(output_path, &inventory);

	if (rc < 0)
		return error_set(err, -rc, "cannot list the segments of %s", output_path);
	if (!inventory.count)
		return 0;
	qsort_r(inventory.segments, inventory.count, sizeof(*inventory.segments), compare_age,
		inventory.paths.data);
	for (size_t i = 0; i < inventory.count; i++)
		total += inventory.segments[i].size;
	for (size_t i = 0; i < inventory.count - !new_segment && total > max_total; i++) {
		const char *path =
			(const char *)inventory.paths.data + inventory.segments[i].path_at;

		if (new_segment && strcmp(path, new_segment) == 0)
			continue;
		if (delete_segment(path, deleted, err) < 0)
			rc = -err->code;
		else
			total -= inventory.segments[i].size;
	}
	return rc;
}

static int limit_files(struct retention *retention, const char *new_segment, struct buf *deleted,
		       struct error *err)
{
	buf_add(&retention->own, new_segment, strlen(new_segment) + 1);
	if (retention->own.failed)
		return error_no_memory(err);
	if (++retention->own_count <= retention->max_files)
		return 0;

	const char *oldest = (const char *)retention->own.data;
	int rc = delete_segment(oldest, deleted, err);

	buf_consume(&retention->own, strlen(oldest) + 1);
	retention->own_count--;
	return rc;
}

int retention_apply(struct retention *retention, const char *output_path, const char *new_segment,
		    struct buf *deleted, struct error *err)
{
	int rc = 0;

	if (retention->max_files && new_segment)
		rc = limit_files(retention, new_segment, deleted, err);
	if (retention->max_total)
		TRY(limit_total(retention->max_total, output_path, new_segment, deleted, err));
	return rc;
}

void retention_done(struct retention *retention)
{
	buf_done(&retention->own);
}
