/* A preload that imitates two ways in which other kernels write MMAP2 records, by ODD_KERNEL:
 *   layer_inodes  on overlayfs, stat gives another device and inode than the records do.
 *   mislabels     a probe of data mappings finds build ids that it did not ask for, as when the
 * flag of one record is left on the next. It tells stderr of each real request. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool is(const char *oddity)
{
	const char *chosen = getenv("ODD_KERNEL");

	return chosen && !strcmp(chosen, oddity) && !strcmp(program_invocation_short_name, "lrec");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int fstat64(int fd, struct stat64 *status)
{
	struct statfs filesystem;
	int rc = fstatat64(fd, "", status, AT_EMPTY_PATH);

	if (rc == 0 && is("layer_inodes") && fstatfs(fd, &filesystem) == 0 &&
	    filesystem.f_type == OVERLAYFS_SUPER_MAGIC) {
		status->st_dev++;
		status->st_ino |= 1ULL << 62;
	}
	return rc;
}

long syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	long words[6];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < 6; i++)
		words[i] = va_arg(list, long);
	va_end(list);

	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct perf_event_attr *attr = (struct perf_event_attr *)words[0];

	if (number == SYS_perf_event_open && is("mislabels") && attr->mmap2) {
		if (attr->build_id)
			(void)fputs("asked for build ids\n", stderr);
		attr->build_id |= attr->mmap_data;
	}
	return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
