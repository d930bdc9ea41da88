/* recorder/images/image_open.h: finds the very file that a process mapped.
 * Its path comes from another user's process, and may by now name something else or lie in another
 * mount namespace. This blocks, so it belongs on a worker. */
#pragma once
#include "common/elf_file.h"
#include "recorder/tasks/mappings.h"

struct image_place {
	union file_identity identity;
	bool by_build_id; /* which form `identity` has */
	uint32_t pid;
	uint64_t start, end;
	uint64_t mapped_by; /* a wall-clock time when it had been mapped, or 0 */
};

/* Opens the image, a regular file, for reading. Returns a descriptor, -ESTALE if all that was found
 * is another file, or -errno. */
int image_open(const struct image_place *place, const char *path);

/* Whether `path` leads this process to the file that `fd` has open. */
bool image_is_at(int fd, const char *path);

/* The length of a path without the kernel's " (deleted)". */
size_t image_path_length(const char *path);
