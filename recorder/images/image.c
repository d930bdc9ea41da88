#include "recorder/images/image.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <zlib.h>

#include "common/file.h"
#include "common/hashmap.h"
#include "common/shortage.h"
#include "recorder/host/privilege.h"
#include "recorder/images/debuginfod.h"
#include "recorder/images/id_cache.h"
#include "recorder/images/mmap_probe.h"

#define DEBUG_ROOT "/usr/lib/debug"
#define CRC_SIZE_MAX (4 * GIB) /* of a debug file that must be read whole to be checked */

size_t image_path_length(const char *path)
{
	static const char mark[] = " (deleted)";
	size_t length = strlen(path), mark_length = strlen(mark);

	return length > mark_length && !strcmp(path + length - mark_length, mark)
		       ? length - mark_length
		       : length;
}

uint64_t image_path_key(const char *path)
{
	return hash_bytes(path, image_path_length(path));
}

struct image_ref image_ref_make(const char *path, uint16_t misc,
				const union file_identity *identity)
{
	/* Some kernels put the flag on an inode's record too. Most devices read as no size. */
	if ((misc & PERF_RECORD_MISC_MMAP_BUILD_ID) && identity->major - 1 < BUILD_ID_SIZE_MAX)
		return (struct image_ref){ path, build_id_make(identity->build_id,
							       identity->build_id_size) };
	return (struct image_ref){ path, .file = *identity };
}

struct image_ref image_ref_of_record(const struct mmap2_record *record)
{
	struct image_ref ref =
		image_ref_make(record->path, record->header.misc, mmap2_identity(record));

	ref.pid = record->pid;
	ref.start = record->start;
	ref.end = record->start + record->length;
	return ref;
}

struct image_ref *image_ref_copy(const struct image_ref *ref)
{
	size_t path_size = strlen(ref->path) + 1;
	size_t cache_size = ref->cache ? strlen(ref->cache) + 1 : 0;
	struct image_ref *copy = malloc(sizeof(*copy) + path_size + cache_size);

	if (!copy)
		return NULL;
	*copy = *ref;
	copy->path = memcpy(copy + 1, ref->path, path_size);
	if (ref->cache)
		copy->cache = memcpy((char *)(copy + 1) + path_size, ref->cache, cache_size);
	return copy;
}

uint64_t image_ref_key(const struct image_ref *ref)
{
	uint64_t which = ref->id.size ? hash_bytes(ref->id.bytes, sizeof(ref->id.bytes))
				      : hash_bytes(&ref->file, sizeof(ref->file));

	return hash_mix(which) + hash_bytes(ref->path, strlen(ref->path));
}

static uint64_t timespec_ns(struct timespec time)
{
	return (uint64_t)time.tv_sec * NS_PER_SEC + (uint64_t)time.tv_nsec;
}

/* A reproducible build has a fixed time, but Go's own id, for one, is in the first page. */
uint32_t image_checksum(int fd)
{
	struct {
		uint64_t modified, size;
		uint8_t head[4 * KIB];
	} facts = { 0 };
	struct stat status = { 0 };
	struct build_id id;

	if (fstat(fd, &status) < 0 || pread(fd, facts.head, sizeof(facts.head), 0) < 0)
		shortage_note(-errno);
	facts.modified = timespec_ns(status.st_mtim);
	facts.size = (uint64_t)status.st_size;
	return (uint32_t)crc32(0, (const void *)&facts, sizeof(facts)) << 2 |
	       (elf_build_id(fd, &id) == 0 ? CHECKSUM_HAS_ID : CHECKSUM_LACKS_ID);
}

/* O_PATH opens no device and waits for no FIFO. Below /proc/PID/root, the kernel would take an
 * absolute link from lrec's own root. */
static int open_handle(uint32_t root_pid, const char *path)
{
	char root_path[32];

	(void)snprintf(root_path, sizeof(root_path), "/proc/%" PRIu32 "/root", root_pid);

	AUTO_CLOSE int fd = open(root_pid ? root_path : path, O_PATH | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	return root_pid ? file_open_in_root(fd, path, 0) : fd_take(&fd);
}

/* Opens a regular file for reading, in the root of `root_pid` or with 0 in lrec's. Gives -ESTALE
 * for anything else, and for a file of no size: to read /proc/kmsg is to empty it. */
static PRINTF(2, 3) int open_regular(uint32_t root_pid, const char *format, ...)
{
	/* O_NONBLOCK keeps a lease on the file from holding the open up. */
	int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	char path[PATH_MAX];
	struct stat status, again;
	va_list arguments;

	va_start(arguments, format);

	int length = vsnprintf(path, sizeof(path), format, arguments);

	va_end(arguments);
	if (length >= (int)sizeof(path))
		return -ENAMETOOLONG;

	AUTO_CLOSE int handle = open_handle(root_pid, path);

	if (handle < 0 || fstat(handle, &status) < 0)
		return shortage_note(handle < 0 ? handle : -errno);
	if (!S_ISREG(status.st_mode) || !status.st_size)
		return -ESTALE;

	AUTO_CLOSE int fd = open(descriptor_path(handle).text, flags);

	/* Without /proc there is only the path, which may lead elsewhere by now. */
	if (fd < 0 && errno == ENOENT && !root_pid && (fd = open(path, flags)) >= 0 &&
	    (fstat(fd, &again) < 0 || again.st_dev != status.st_dev ||
	     again.st_ino != status.st_ino))
		return -ESTALE;
	if (fd < 0)
		return shortage_note(-errno);
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* no read-ahead into the page cache */
	return fd_take(&fd);
}

static bool has_build_id(int fd, const struct build_id *wanted)
{
	struct build_id id;

	return elf_build_id(fd, &id) == 0 && build_id_equal(&id, wanted);
}

static bool has_inode(int fd, const struct stat *status, const union file_identity *file,
		      bool through_process)
{
	bool same_number = status->st_ino == file->inode;
	union file_identity shown;
	struct statfs filesystem;

	if (same_number && status->st_dev == makedev(file->major, file->minor))
		return true;
	if (fstatfs(fd, &filesystem) < 0)
		return false;
	/* btrfs and overlayfs show stat another device than they show in mappings. */
	if (filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
		return same_number && filesystem.f_type == BTRFS_SUPER_MAGIC;
	/* Some kernels' records name the layer's inode. stat's differs from that after a copy-up,
	 * and with xino. So the kernel is asked what it would write of this file. */
	if ((same_number && through_process) || mmap_probe_file(fd, &shown) < 0)
		return same_number;
	return shown.major == file->major && shown.minor == file->minor &&
	       shown.inode == file->inode &&
	       (!file->generation || shown.generation == file->generation);
}

/* Inode numbers are reused at once. */
static bool has_generation(int fd, const struct image_ref *ref)
{
	long generation = 0;

	/* perf inject --jit writes 1, whatever the file has. */
	if (ref->file.generation == 1 && !fnmatch("*/jitted-*.so", ref->path, 0))
		return true;
	return !ref->file.generation || ioctl(fd, FS_IOC_GETVERSION, &generation) < 0 ||
	       (uint32_t)generation == ref->file.generation;
}

/* A process keeps its inode from being reused, and there chmod, link and unlink may move the time
 * of change. With only a path to go by, that time is all that shows a copy that kept its mtime. */
static bool was_written_since(const struct stat *status, uint64_t since, bool through_process)
{
	uint64_t changed = timespec_ns(status->st_ctim);
	uint64_t written = through_process ? timespec_ns(status->st_mtim) : changed;

	/* A time in the future was set by hand or by another host's clock, and proves nothing. */
	return since && written > since && written <= changed &&
	       written <= clock_ns(CLOCK_REALTIME);
}

static bool is_image(const struct image_ref *ref, int fd, bool through_process)
{
	struct stat status;

	if (ref->id.size)
		return has_build_id(fd, &ref->id);
	if (fstat(fd, &status) < 0 || !has_inode(fd, &status, &ref->file, through_process) ||
	    !has_generation(fd, ref))
		return false;
	return ref->file.checksum ? image_checksum(fd) == ref->file.checksum
				  : !was_written_since(&status, ref->mapped_by, through_process);
}

/* Passes a result of open_regular() on if it is the image, and closes it if not. */
static int if_image(const struct image_ref *ref, int fd, bool through_process)
{
	if (fd < 0 || is_image(ref, fd, through_process))
		return fd;
	close(fd);
	return -ESTALE;
}

static int open_through_process(const struct image_ref *ref)
{
	int length = (int)image_path_length(ref->path);
	int fd = if_image(ref,
			  open_regular(0, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, ref->pid,
				       ref->start, ref->end),
			  true);

	if (fd < 0)
		fd = if_image(ref, open_regular(ref->pid, "%.*s", length, ref->path), true);
	return fd < 0 ? if_image(ref, open_regular(0, "/proc/%u/exe", ref->pid), true) : fd;
}

static int open_at_path(const struct image_ref *ref)
{
	if (!strcmp(ref->path, VDSO_PATH) && ref->id.size)
		return if_image(ref, elf_open_vdso(), false);
	if (!strcmp(ref->path, VDSO_PATH))
		return ref->same_kernel ? elf_open_vdso() : -ESTALE;
	return if_image(ref, open_regular(0, "%.*s", (int)image_path_length(ref->path), ref->path),
			false);
}

static int open_in_cache(const char *cache, const struct build_id *id, enum cache_entry entry)
{
	return cache && id->size ? open_regular(0, "%s", id_cache_path(cache, id, entry).text)
				 : -ENOENT;
}

static int open_fetched(const struct build_id *id, enum debuginfod_kind kind)
{
	AUTO(buf_done) struct buf folder = { 0 };

	return id->size && debuginfod_cache(&folder)
		       ? open_regular(0, "%s/%s/%s", buf_text(&folder), build_id_format(id).text,
				      debuginfod_kind_names[kind])
		       : -ENOENT;
}

/* `perf buildid-cache -a` files a debug file as "elf" too, and its offsets are not the image's. */
static int open_cached_image(const struct image_ref *ref)
{
	static const enum cache_entry entries[] = { CACHE_ELF, CACHE_CODE, CACHE_VDSO };

	for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
		AUTO_CLOSE int fd =
			if_image(ref, open_in_cache(ref->cache, &ref->id, entries[i]), false);

		if (fd >= 0 && !elf_is_debug_only(fd))
			return fd_take(&fd);
	}
	return if_image(ref, open_fetched(&ref->id, DEBUGINFOD_EXECUTABLE), false);
}

/* Capabilities serve only for what a process of this host has mapped. */
static void set_privileged(const struct image_ref *ref, bool raised)
{
	if (ref->pid)
		(raised ? privilege_raise : privilege_lower)(PRIVILEGE_PROCESSES | PRIVILEGE_FILES);
}

int image_open(const struct image_ref *ref)
{
	if (build_id_is_unknown(&ref->id))
		return -ESTALE;
	set_privileged(ref, true);

	int fd = ref->pid && image_path_is_file(ref->path) ? open_through_process(ref) : -ENOENT;

	if (fd < 0)
		fd = open_at_path(ref);
	set_privileged(ref, false);

	int copy = fd < 0 ? open_cached_image(ref) : -ENOENT;

	return copy >= 0 ? copy : fd;
}

struct debug_search {
	const char *section;
	struct build_id id;
	struct elf_debug_link link;
	int found; /* a descriptor, or -ENOENT */
};

static bool has_crc(int fd, uint32_t wanted)
{
	uint8_t piece[16 * KIB];
	uint64_t total = 0;
	uLong sum = 0;

	for (ssize_t size; total < CRC_SIZE_MAX && (size = read(fd, piece, sizeof(piece))) > 0;
	     total += (uint64_t)size)
		sum = crc32(sum, piece, (uInt)size);
	return sum == wanted;
}

/* Takes over a result of open_regular(), and returns whether the search is over. */
static bool offer(struct debug_search *search, int fd)
{
	if (fd >= 0 && elf_has_section(fd, search->section) &&
	    (search->id.size ? has_build_id(fd, &search->id) : has_crc(fd, search->link.crc)))
		search->found = fd;
	else
		fd_close(&fd);
	return search->found >= 0;
}

static bool search_root(struct debug_search *search, uint32_t root_pid, const char *path)
{
	struct build_id_text hex = build_id_format(&search->id);
	const char *slash = strrchr(path, '/'), *name = search->link.name;
	int folder = slash ? (int)(slash - path) : 0;

	if (search->id.size &&
	    offer(search, open_regular(root_pid, DEBUG_ROOT "/.build-id/%.2s/%s.debug", hex.text,
				       hex.text + 2)))
		return true;
	return slash && *name &&
	       (offer(search, open_regular(root_pid, "%.*s/%s", folder, path, name)) ||
		offer(search, open_regular(root_pid, "%.*s/.debug/%s", folder, path, name)) ||
		offer(search, open_regular(root_pid, DEBUG_ROOT "%.*s/%s", folder, path, name)));
}

int image_open_debug(const struct image_ref *ref, int image, const char *section)
{
	struct debug_search search = { section, .found = -ENOENT };

	if (elf_has_section(image, section)) {
		int fd = fcntl(image, F_DUPFD_CLOEXEC, 0);

		return fd < 0 ? shortage_note(-errno) : fd;
	}
	elf_build_id(image, &search.id);
	search.link = elf_debug_link(image);
	if (offer(&search, open_in_cache(ref->cache, &search.id, CACHE_DEBUG)) ||
	    offer(&search, open_in_cache(ref->cache, &search.id, CACHE_ELF)) ||
	    offer(&search, open_fetched(&search.id, DEBUGINFOD_DEBUGINFO)) ||
	    search_root(&search, 0, ref->path) || !ref->pid)
		return search.found;
	set_privileged(ref, true);
	search_root(&search, ref->pid, ref->path);
	set_privileged(ref, false);
	return search.found;
}

int image_open_dwarf(const struct image_ref *ref, int image)
{
	int fd = image_open_debug(ref, image, ".debug_info");

	return fd == -ENOENT ? image_open_debug(ref, image, ".zdebug_info") : fd;
}

static int if_supplement(const struct elf_supplement *link, int fd)
{
	struct elf_supplement own = fd < 0 ? (struct elf_supplement){ 0 } : elf_supplement(fd);

	if (fd >= 0 &&
	    (has_build_id(fd, &link->id) || (!*own.path && build_id_equal(&own.id, &link->id))))
		return fd;
	fd_close(&fd);
	return -ENOENT;
}

int image_open_supplement(int debug, const struct elf_supplement *link)
{
	struct build_id_text hex = build_id_format(&link->id);
	char folder[PATH_MAX] = "";

	if (*link->path != '/' &&
	    readlink(descriptor_path(debug).text, folder, sizeof(folder) - 1) > 0)
		*(strrchr(folder, '/') ?: folder) = '\0';

	int fd = if_supplement(link, open_regular(0, "%s/%s", folder, link->path));

	if (fd < 0)
		fd = if_supplement(link, open_regular(0, DEBUG_ROOT "/.build-id/%.2s/%s.debug",
						      hex.text, hex.text + 2));
	return fd < 0 ? if_supplement(link, open_fetched(&link->id, DEBUGINFOD_DEBUGINFO)) : fd;
}

int image_open_source(const char *path)
{
	return open_regular(0, "%s", path);
}

bool image_is_at(int fd, const char *path)
{
	struct stat opened, named;

	return fstat(fd, &opened) == 0 && stat(path, &named) == 0 &&
	       opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}
