#include "recorder/output/inventory.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/file.h"
#include "common/format.h"
#include "recorder/output/place.h"

#define CHANGES (IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE | IN_ATTRIB)
#define CIFS_MAGIC 0xFF534D42 /* these three are in no header before Linux 5.17 */
#define SMB2_MAGIC 0xFE534D42
#define CEPH_MAGIC 0x00C36400

/* The mark of a shipped segment is the sticky bit, which means nothing else on a file. Unlike a
 * list or an extended attribute, it needs no space on a full disk, and goes with its file. */
#define MARK S_ISVTX

/* An executable one has met `chmod -R 1777`, not a hook. */
static bool is_marked(const struct stat *status)
{
	return (status->st_mode & (MARK | S_IXUSR)) == MARK;
}

static const char *name_of(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

struct segment_path inventory_folder(const struct inventory *inventory)
{
	struct segment_path folder;

	snprintf(folder.text, sizeof(folder.text), "%.*s.",
		 (int)(name_of(inventory->prefix) - inventory->prefix), inventory->prefix);
	return folder;
}

struct segment_path inventory_path(const struct inventory *inventory, uint64_t stamp)
{
	struct segment_path path;

	snprintf(path.text, sizeof(path.text), "%s%0*" PRIu64, inventory->prefix, STAMP_DIGITS,
		 stamp);
	return path;
}

uint64_t inventory_stamp(const struct inventory *inventory, const char *path)
{
	const char *prefix = name_of(inventory->prefix), *name = name_of(path);
	size_t length = strlen(prefix);

	if (strncmp(name, prefix, length) != 0 ||
	    strspn(name + length, "0123456789") != STAMP_DIGITS || name[length + STAMP_DIGITS])
		return 0;
	return strtoull(name + length, NULL, 10);
}

/* A name proves little, so only a regular file that is a capture is a segment. Returns its
 * descriptor, or -ENOENT if the name is not that of one, or another -errno. */
static int open_segment(const struct inventory *inventory, uint64_t stamp, struct stat *ret)
{
	struct segment_path path = inventory_path(inventory, stamp);
	uint64_t magic = 0;

	if (lstat(path.text, ret) < 0)
		return -errno;
	if (!S_ISREG(ret->st_mode))
		return -ENOENT;

	AUTO_CLOSE int fd =
		open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	int rc = fd < 0 ? -errno : file_read_at(fd, &magic, sizeof(magic), 0);

	if (rc == -EACCES || rc == -ENODATA || (rc == 0 && magic != FILE_MAGIC))
		return -ENOENT;
	return rc < 0 ? rc : fd_take(&fd);
}

/* Names are in local time, which can go back. They only settle ties. */
bool segment_is_older(const struct stored_segment *a, const struct stored_segment *b)
{
	return a->modified_ns != b->modified_ns ? a->modified_ns < b->modified_ns
						: a->stamp < b->stamp;
}

static struct segment_list *list_of(struct inventory *inventory,
				    const struct stored_segment *segment)
{
	return segment->unshipped ? &inventory->unshipped : &inventory->others;
}

/* Nearly every segment belongs at the end. */
static void put_in(struct inventory *inventory, struct stored_segment *segment)
{
	struct segment_list *list = list_of(inventory, segment);
	struct stored_segment *before = TAILQ_LAST(list, segment_list);

	while (before && segment_is_older(segment, before))
		before = TAILQ_PREV(before, segment_list, by_age);
	if (before)
		TAILQ_INSERT_AFTER(list, before, segment, by_age);
	else
		TAILQ_INSERT_HEAD(list, segment, by_age);
	inventory->bytes += segment->size;
	inventory->unshipped_count += segment->unshipped;
}

static void take_out(struct inventory *inventory, struct stored_segment *segment)
{
	TAILQ_REMOVE(list_of(inventory, segment), segment, by_age);
	inventory->bytes -= segment->size;
	inventory->unshipped_count -= segment->unshipped;
}

static void forget(struct inventory *inventory, struct stored_segment *segment)
{
	take_out(inventory, segment);
	free(hashmap_remove(&inventory->by_stamp, segment->stamp));
}

static void note_vanished(struct inventory *inventory, struct stored_segment *segment)
{
	if (segment->unshipped)
		buf_add_u64(&inventory->vanished, segment->stamp);
	forget(inventory, segment);
}

void inventory_set_unshipped(struct inventory *inventory, struct stored_segment *segment,
			     bool unshipped)
{
	take_out(inventory, segment);
	segment->unshipped = unshipped;
	put_in(inventory, segment);
}

/* Returns 0, or -errno as open_segment(). */
static int examine(const struct inventory *inventory, uint64_t stamp, struct stored_segment *ret)
{
	struct stat status;
	AUTO_CLOSE int fd = open_segment(inventory, stamp, &status);

	TRY(fd);
	*ret = (struct stored_segment){
		.stamp = stamp,
		.modified_ns = (uint64_t)status.st_mtim.tv_sec * NS_PER_SEC +
			       (uint64_t)status.st_mtim.tv_nsec,
		.size = (uint64_t)status.st_size,
		.unshipped = inventory->uses_marks && !is_marked(&status),
		.listed = true,
	};
	return 0;
}

/* Whether a known segment is shipped is known best here, since its mark may have been refused. */
static int update(struct inventory *inventory, const struct stored_segment *seen)
{
	struct stored_segment *segment = inventory_find(inventory, seen->stamp);

	if (segment) {
		segment->listed = true;
		if (segment->modified_ns == seen->modified_ns && segment->size == seen->size)
			return 0;
		take_out(inventory, segment);
		segment->modified_ns = seen->modified_ns;
		segment->size = seen->size;
	} else {
		segment = malloc(sizeof(*segment));
		if (!segment || hashmap_put(&inventory->by_stamp, seen->stamp, segment) < 0) {
			free(segment);
			return -ENOMEM;
		}
		*segment = *seen;
	}
	put_in(inventory, segment);
	return 0;
}

static int compare_age(const void *a, const void *b)
{
	return segment_is_older(b, a) - segment_is_older(a, b);
}

/* Goes on past a file that cannot be examined, and keeps what was known of it. */
static int read_folder(struct inventory *inventory, struct buf *found)
{
	DIR *entries = opendir(inventory_folder(inventory).text);
	int failure = 0;

	if (!entries)
		return -errno;
	for (const struct dirent *entry; errno = 0, (entry = readdir(entries));) {
		uint64_t stamp = inventory_stamp(inventory, entry->d_name);
		struct stored_segment seen;
		int rc = stamp ? examine(inventory, stamp, &seen) : -ENOENT;

		if (rc == 0)
			buf_add(found, &seen, sizeof(seen));
		else if (rc != -ENOENT)
			failure = rc;
	}
	if (errno)
		failure = -errno;
	closedir(entries);
	return found->failed ? -ENOMEM : failure;
}

static void drop_unlisted(struct inventory *inventory, struct segment_list *list)
{
	for (struct stored_segment *segment = TAILQ_FIRST(list), *next; segment; segment = next) {
		next = TAILQ_NEXT(segment, by_age);
		if (!segment->listed)
			note_vanished(inventory, segment);
	}
}

static int list_folder(struct inventory *inventory)
{
	AUTO(buf_done) struct buf found = { 0 };
	int rc = read_folder(inventory, &found);
	struct stored_segment *seen = (struct stored_segment *)found.data;
	size_t count = found.size / sizeof(*seen);

	hashmap_for_each(slot, &inventory->by_stamp)
		((struct stored_segment *)slot->value)->listed = false;
	if (count)
		qsort(seen, count, sizeof(*seen), compare_age);
	for (size_t i = 0; i < count; i++)
		TRY(update(inventory, &seen[i]));
	TRY(rc);
	drop_unlisted(inventory, &inventory->unshipped);
	drop_unlisted(inventory, &inventory->others);
	return 0;
}

static void take_change(struct inventory *inventory, const struct inotify_event *change)
{
	uint64_t stamp = change->len ? inventory_stamp(inventory, change->name) : 0;
	struct stored_segment seen;

	inventory->stale |= change->mask & IN_Q_OVERFLOW;
	if (change->mask & IN_IGNORED)
		fd_close(&inventory->changes_fd);
	if (!stamp || inventory->stale)
		return;

	int rc = examine(inventory, stamp, &seen);

	if (rc == -ENOENT && inventory_find(inventory, stamp))
		note_vanished(inventory, inventory_find(inventory, stamp));
	else if (rc != -ENOENT)
		inventory->stale = rc < 0 || update(inventory, &seen) < 0;
}

static void read_changes(struct inventory *inventory)
{
	char changes[4096] __attribute__((aligned(__alignof__(struct inotify_event))));

	while (inventory->changes_fd >= 0) {
		ssize_t size = read(inventory->changes_fd, changes, sizeof(changes));
		const struct inotify_event *change;

		if (size <= 0) {
			inventory->stale |= errno != EAGAIN;
			return;
		}
		for (char *at = changes; at < changes + size; at += sizeof(*change) + change->len) {
			change = (const struct inotify_event *)at;
			take_change(inventory, change);
		}
	}
	inventory->stale = true;
}

int inventory_refresh(struct inventory *inventory, struct error *err)
{
	read_changes(inventory);

	int rc = inventory->stale ? list_folder(inventory) : 0;

	inventory->stale = rc < 0;
	return rc < 0 ? error_set(err, -rc, "cannot list the segments %s*", inventory->prefix) : 0;
}

int inventory_mark(const struct inventory *inventory, uint64_t stamp)
{
	struct stat status;
	AUTO_CLOSE int fd = open_segment(inventory, stamp, &status);

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	if (fchmod(fd, (status.st_mode & 0666) | MARK) < 0 || fstat(fd, &status) < 0)
		return -errno;
	return is_marked(&status) ? 0 : -EOPNOTSUPP;
}

int inventory_delete(struct inventory *inventory, struct stored_segment *segment)
{
	struct stat status;
	int fd = open_segment(inventory, segment->stamp, &status);
	int rc = MIN(fd, 0);

	fd_close(&fd);
	if (rc == 0 && unlink(inventory_path(inventory, segment->stamp).text) < 0)
		rc = -errno;
	if (rc < 0 && rc != -ENOENT)
		return rc;
	(rc ? note_vanished : forget)(inventory, segment);
	return rc == 0;
}

static bool is_remote(const char *folder)
{
	static const uint32_t remote[] = { NFS_SUPER_MAGIC, CIFS_MAGIC, SMB2_MAGIC, CEPH_MAGIC,
					   V9FS_MAGIC };
	struct statfs filesystem = { 0 };

	statfs(folder, &filesystem);
	for (size_t i = 0; i < ARRAY_SIZE(remote); i++)
		if ((uint32_t)filesystem.f_type == remote[i])
			return true;
	return false;
}

int inventory_open(struct inventory *inventory, const char *output_path, bool uses_marks,
		   struct error *err)
{
	*inventory =
		(struct inventory){ .uses_marks = uses_marks, .changes_fd = -1, .stale = true };
	TAILQ_INIT(&inventory->unshipped);
	TAILQ_INIT(&inventory->others);
	if (asprintf(&inventory->prefix, "%s.", output_path) < 0) {
		inventory->prefix = NULL;
		return error_no_memory(err);
	}

	struct segment_path folder = inventory_folder(inventory);

	inventory->remote = is_remote(folder.text);
	if (!inventory->remote)
		inventory->changes_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (inventory->changes_fd >= 0 &&
	    inotify_add_watch(inventory->changes_fd, folder.text, CHANGES) < 0)
		fd_close(&inventory->changes_fd);
	return 0;
}

void inventory_done(struct inventory *inventory)
{
	if (!inventory->prefix)
		return;
	hashmap_done_with_values(&inventory->by_stamp);
	buf_done(&inventory->vanished);
	fd_close(&inventory->changes_fd);
	free(TAKE(inventory->prefix));
}
