/* Preloaded into `lrec --io=sync`, stands in for the disk under its capture.
 *   DISK_LOG=FILE     logs each write, sync, reservation and truncation
 *   DISK_FAIL=N,ERRNO refuses writes past offset N
 *   DISK_STALL=FILE   holds up writes while FILE exists */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static void note(char kind, off64_t offset, uint64_t size, const void *data)
{
	const char *path = getenv("DISK_LOG");
	uint64_t head[] = { (uint64_t)kind, (uint64_t)offset, size };
	struct iovec parts[] = { { head, sizeof(head) }, { (void *)data, data ? size : 0 } };
	int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;

	if (path && (writev(fd, parts, 2) < 0 || close(fd) < 0))
		abort();
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
	ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
	const char *stall = getenv("DISK_STALL");
	char *failure = getenv("DISK_FAIL");
	off64_t end = failure ? strtoll(failure, &failure, 10) : INT64_MAX;

	if (fcntl(fd, F_GET_SEALS) >= 0)
		return real(fd, data, size, offset); /* a memfd is not on the disk */
	while (stall && access(stall, F_OK) == 0)
		usleep(5000);
	if (failure && offset >= end) {
		errno = (int)strtol(failure + 1, NULL, 10);
		return -1;
	}

	ssize_t put = real(fd, data, (off64_t)size < end - offset ? size : (size_t)(end - offset),
			   offset);

	if (put > 0)
		note('W', offset, (uint64_t)put, data);
	return put;
}

int fdatasync(int fd)
{
	note('S', 0, 0, NULL);
	return ((int (*)(int))dlsym(RTLD_NEXT, "fdatasync"))(fd);
}

int ftruncate64(int fd, off64_t size)
{
	note('T', size, 0, NULL);
	return ((int (*)(int, off64_t))dlsym(RTLD_NEXT, "ftruncate64"))(fd, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
