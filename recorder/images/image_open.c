#include "recorder/images/image_open.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "common/shortage.h"
#include "recorder/host/privilege.h"

size_t image_path_length(const char *path)
{
	static const char mark[] = " (deleted)";
	size_t length = strlen(path), mark_length = strlen(mark);

	return length > mark_length && !strcmp(path + length - mark_length, mark)
		       ? length - mark_length
		       : length;
}

static bool is_same_inode(int fd, const struct stat *status, const union file_identity *identity)
{
	struct statfs filesystem;

	if (status->st_ino != identity->inode)
		return false;
	if (status->st_dev == makedev(identity->major, identity->minor))
		return true;
	/* These show stat another device than they show in mappings. */
	return fstatfs(fd, &filesystem) == 0 && (filesystem.f_type == OVERLAYFS_SUPER_MAGIC ||
						 filesystem.f_type == BTRFS_SUPER_MAGIC);
}

static uint64_t timespec_ns(struct timespec time)
{
	return (uint64_t)time.tv_sec * NS_PER_SEC + (uint64_t)time.tv_nsec;
}

/* Inode numbers are reused at once, and a file can be written over in place. */
static bool has_changed(int fd, const struct stat *status, const struct image_place *place)
{
	uint64_t modified = timespec_ns(status->st_mtim);
	long generation = 0;

	if (place->identity.generation && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
	    (uint32_t)generation != (uint32_t)place->identity.generation)
		return true;
	/* A time in the future was set by hand or by another host's clock, and proves nothing. */
	return place->mapped_by && modified > place->mapped_by &&
	       modified <= timespec_ns(status->st_ctim) && modified <= clock_ns(CLOCK_REALTIME);
}

static bool has_build_id(int fd, const union file_identity *identity)
{
	struct build_id id;

	return elf_build_id(fd, &id) == 0 && id.size == identity->build_id_size &&
	       !memcmp(id.bytes, identity->build_id, id.size);
}

/* Opens for reading the file that `handle`, opened from `path`, stands for. */
static int reopen(int handle, const struct stat *status, const char *path)
{
	/* O_NONBLOCK keeps a lease on the file from holding the open up. */
	int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	struct stat again;
	char name[32];

	(void)snprintf(name, sizeof(name), "/proc/self/fd/%d", handle);

	AUTO_CLOSE int fd = open(name, flags);

	if (fd >= 0 || errno != ENOENT)
		return fd < 0 ? shortage_note(-errno) : fd_take(&fd);
	/* Without /proc there is only the path, which may lead elsewhere by now. */
	fd = open(path, flags);
	if (fd < 0 || fstat(fd, &again) < 0)
		return -errno;
	if (again.st_dev != status->st_dev || again.st_ino != status->st_ino)
		return -ESTALE;
	return fd_take(&fd);
}

static int open_candidate(const struct image_place *place, const char *path)
{
	/* O_PATH opens no device and waits for no FIFO. */
	AUTO_CLOSE int handle = open(path, O_PATH | O_CLOEXEC);
	struct stat status;

	if (handle < 0 || fstat(handle, &status) < 0)
		return shortage_note(-errno);
	if (!S_ISREG(status.st_mode) ||
	    (!place->by_build_id && !is_same_inode(handle, &status, &place->identity)))
		return -ESTALE;

	AUTO_CLOSE int fd = reopen(handle, &status, path);

	TRY(fd);
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* no read-ahead into the page cache */
	if (place->by_build_id ? !has_build_id(fd, &place->identity)
			       : has_changed(fd, &status, place))
		return -ESTALE;
	return fd_take(&fd);
}

static int open_any(const struct image_place *place, const char *path)
{
	char name[PATH_MAX + 32];
	int length = (int)image_path_length(path);

	(void)snprintf(name, sizeof(name), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, place->pid,
		       place->start, place->end);

	int fd = open_candidate(place, name);

	if (fd < 0) {
		(void)snprintf(name, sizeof(name), "/proc/%u/root%.*s", place->pid, length, path);
		fd = open_candidate(place, name);
	}
	if (fd < 0) {
		(void)snprintf(name, sizeof(name), "/proc/%u/exe", place->pid);
		fd = open_candidate(place, name);
	}
	if (fd < 0) {
		(void)snprintf(name, sizeof(name), "%.*s", length, path);
		fd = open_candidate(place, name);
	}
	return fd;
}

int image_open(const struct image_place *place, const char *path)
{
	privilege_raise(PRIVILEGE_PROCESSES | PRIVILEGE_FILES);

	int fd = open_any(place, path);

	privilege_lower(PRIVILEGE_PROCESSES | PRIVILEGE_FILES);
	return fd;
}

bool image_is_at(int fd, const char *path)
{
	struct stat opened, named;

	return fstat(fd, &opened) == 0 && stat(path, &named) == 0 &&
	       opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}
