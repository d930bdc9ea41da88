#include "common/file.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/shortage.h"

int file_read_rest(int fd, struct buf *out)
{
	for (;;) {
		size_t wanted = MAX(out->capacity - out->size, (size_t)4096);
		void *room = buf_extend(out, wanted);

		if (!room)
			return -ENOMEM;

		ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, wanted));

		out->size -= wanted - (size_t)MAX(got, 0);
		if (got <= 0)
			return got < 0 ? shortage_note(-errno) : 0;
	}
}

PRINTF(2, 0) static int read_path(struct buf *out, const char *path_format, va_list args)
{
	char path[PATH_MAX];

	buf_clear(out);
	if (vsnprintf(path, sizeof(path), path_format, args) >= (int)sizeof(path))
		return -ENAMETOOLONG;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	return fd < 0 ? shortage_note(-errno) : file_read_rest(fd, out);
}

int file_read(struct buf *out, const char *path_format, ...)
{
	va_list args;

	va_start(args, path_format);
	int rc = read_path(out, path_format, args);
	va_end(args);
	return rc;
}

int file_read_text(struct buf *out, const char *path_format, ...)
{
	va_list args;

	va_start(args, path_format);
	int rc = read_path(out, path_format, args);
	va_end(args);

	while (out->size && isspace(out->data[out->size - 1]))
		out->size--;
	return rc;
}

int file_read_number(int64_t *ret, const char *path_format, ...)
{
	AUTO(buf_done) struct buf contents = { 0 };
	va_list args;
	char *end;

	va_start(args, path_format);
	int rc = read_path(&contents, path_format, args);
	va_end(args);
	if (rc < 0)
		return rc;

	const char *text = buf_text(&contents);
	int64_t value = strtoll(text, &end, 10);

	if (end == text || (*end && !isspace((unsigned char)*end)))
		return -EINVAL;
	*ret = value;
	return 0;
}

int file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));

		if (got <= 0)
			return got < 0 ? shortage_note(-errno) : -ENODATA;
		done += (size_t)got;
	}
	return 0;
}

/* An offset of -1 is the descriptor's own position. */
static int write_all(int fd, const char *data, size_t size, off_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = offset < 0
				      ? write(fd, data + done, size - done)
				      : pwrite(fd, data + done, size - done, offset + (off_t)done);

		if (put < 0 && errno == EINTR)
			continue;
		if (put <= 0)
			return put < 0 ? -errno : -EIO;
		done += (size_t)put;
	}
	return 0;
}

int file_write(int fd, const void *data, size_t size)
{
	return write_all(fd, data, size, -1);
}

int file_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
	return write_all(fd, data, size, (off_t)offset);
}

static int open_by_steps(int root, const char *path, int flags)
{
	AUTO_FREE char *copy = strdup(path);
	AUTO_CLOSE int reached = -1;

	if (!copy)
		return -ENOMEM;
	for (char *rest = copy; rest;) {
		const char *name = strsep(&rest, "/");

		if (!strcmp(name, ".."))
			return -EXDEV;
		if (!*name)
			continue;

		int next = openat(reached < 0 ? root : reached, name,
				  O_NOFOLLOW | flags | (rest ? O_DIRECTORY : 0));

		if (next < 0)
			return -errno;
		fd_close(&reached);
		reached = next;
	}
	return reached < 0 ? -ENOENT : fd_take(&reached);
}

int file_open_in_root(int root, const char *path, int flags)
{
	struct open_how how = { .flags = (unsigned)flags | O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));

	if (fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN))
		return open_by_steps(root, path, (int)how.flags);
	return fd < 0 ? -errno : fd;
}

struct descriptor_path descriptor_path(int fd)
{
	struct descriptor_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}
