/* call_tree FAULTS: takes that many page faults, at the ends of 1,024 different call paths that are
 * a dozen frames deep and recursive. */
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

enum {
	PAGES = 256,
	LEVELS = 10
};

/* NOLINTBEGIN(misc-no-recursion): that is what is recorded */
static void go_left(volatile char *page, long path, int levels);
static void go_right(volatile char *page, long path, int levels);

NAMED static void touch(volatile char *page)
{
	*page = 1;
}

__attribute__((always_inline)) static inline void go_on(volatile char *page, long path, int levels)
{
	if (levels)
		(path & 1 ? go_left : go_right)(page, path >> 1, levels - 1);
	else
		touch(page);
}

NAMED static void go_left(volatile char *page, long path, int levels)
{
	go_on(page, path, levels);
}

NAMED static void go_right(volatile char *page, long path, int levels)
{
	go_on(page + 1, path, levels);
}
/* NOLINTEND(misc-no-recursion) */

int main(int argc, char **argv)
{
	long faults = number_argument(argc, argv, 1, 1024), page = sysconf(_SC_PAGESIZE);
	size_t size = (size_t)(PAGES * page);
	char *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED)
		err(1, "mmap");
	for (long i = 0; i < faults; i++) {
		if (i % PAGES == 0)
			madvise(area, size, MADV_DONTNEED);
		go_on(area + i % PAGES * page, i, LEVELS);
	}
	return 0;
}
