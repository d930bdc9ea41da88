/* common/file.h: blocking reads and writes of whole files and buffers. Each returns 0 or -errno. */
#pragma once
#include <sys/types.h>

#include "common/buf.h"

/* Appends all that `fd` has left. Sizes in procfs, sysfs and tracefs mean nothing, so this reads
 * to the end. */
int file_read_rest(int fd, struct buf *out);

/* Replaces `out` with the file at the formatted path. */
int file_read(struct buf *out, const char *path_format, ...) PRINTF(2, 3);

/* The same without trailing white space. Use buf_text() on the result. */
int file_read_text(struct buf *out, const char *path_format, ...) PRINTF(2, 3);

/* Reads a file that holds one decimal number. */
int file_read_number(int64_t *ret, const char *path_format, ...) PRINTF(2, 3);

/* Gives -ENODATA if the file ends first. */
int file_read_at(int fd, void *data, size_t size, uint64_t offset);

int file_write(int fd, const void *data, size_t size);
int file_write_at(int fd, const void *data, size_t size, uint64_t offset);

/* Opens `path` with O_PATH and `flags`, as if the folder `root` were "/", so that no link and no
 * ".." leads out of it. Without openat2(), none is followed at all. Returns a descriptor. */
int file_open_in_root(int root, const char *path, int flags);

/* The name by which an open file can be opened or linked again. */
struct descriptor_path {
	char text[32];
};

struct descriptor_path descriptor_path(int fd);
