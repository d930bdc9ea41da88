/* recorder/images/image.h: the one way from a mapping to its image, and on to its debug file.
 *
 * An image is looked for in this order:
 *   1. through its process: /proc/PID/map_files, /proc/PID/root and /proc/PID/exe;
 *   2. at its path, or for [vdso] in lrec's own memory;
 *   3. in the build-id cache, and in debuginfod's.
 * A file is taken only if it has the mapping's build id; or, where that is not known, if it has the
 * mapping's inode and has not been written since.
 *
 * Paths come from other users' processes, and may by now name anything. The calls that open block,
 * so in a live capture they belong on a worker. */
#pragma once
#include "recorder/images/elf_file.h"

#define VDSO_PATH "[vdso]"
#define KERNEL_PATH "[kernel.kallsyms]"

/* All that is known of a mapped image. The strings are borrowed. */
struct image_ref {
	const char *path;
	struct build_id id;       /* or of size 0 */
	union file_identity file; /* the inode form, which counts only without an id */
	uint64_t mapped_by;       /* a wall-clock time when it had been mapped, or 0 */

	uint32_t pid; /* a process of this host that has it mapped here, or 0 */
	uint64_t start, end;

	const char *cache; /* or NULL */
	bool same_kernel;  /* so lrec's own vDSO serves where no build id says otherwise */
};

/* From the parts of a mapping record. The rest is left 0. */
struct image_ref image_ref_make(const char *path, uint16_t misc,
				const union file_identity *identity);
struct image_ref image_ref_of_record(const struct mmap2_record *record); /* with its process */

/* One block to free(), with its own strings, or NULL. */
struct image_ref *image_ref_copy(const struct image_ref *ref);

/* The same for all mappings of one image at one path. */
uint64_t image_ref_key(const struct image_ref *ref);

/* Opens the image, a regular file, for reading. Returns a descriptor, -ESTALE if the path leads to
 * another file, or -errno. */
int image_open(const struct image_ref *ref);

/* Opens the first file of the same build as `image` that has the section, such as ".symtab":
 *   1. the image itself;
 *   2. its entries in the build-id cache, "debug" and "elf", and in debuginfod's cache;
 *   3. /usr/lib/debug/.build-id/NN/REST.debug;
 *   4. what its .gnu_debuglink names: beside it, in .debug/ there, and below /usr/lib/debug.
 * The last two are tried in lrec's root and then in the process's. A file must have the image's
 * build id, or without one the link's CRC. Returns a descriptor or -ENOENT. */
int image_open_debug(const struct image_ref *ref, int image, const char *section);

/* The same for DWARF's description of the code, under either of its names. */
int image_open_dwarf(const struct image_ref *ref, int image);

/* Opens the file that dwz made for the one in `debug`, by its path or its id. Returns a descriptor
 * or -ENOENT. */
int image_open_supplement(int debug, const struct elf_supplement *link);

/* Opens a regular file that has contents. Returns a descriptor or -errno. */
int image_open_source(const char *path);

/* Stands in for a build id: it differs between builds. One of these two bits is set. */
#define CHECKSUM_HAS_ID 1
#define CHECKSUM_LACKS_ID 2
uint32_t image_checksum(int fd);

/* Whether `path` leads this process to the file that `fd` has open. */
bool image_is_at(int fd, const char *path);

/* Whether a mapping's path is a file's, and not a name such as //anon or [heap]. */
static inline bool image_path_is_file(const char *path)
{
	return path[0] == '/' && path[1] != '/';
}

/* The length of a path without the kernel's " (deleted)". */
size_t image_path_length(const char *path);

/* A hash of that much of it. */
uint64_t image_path_key(const char *path);
