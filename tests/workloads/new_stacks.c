/* new_stacks FAULTS PER_MS: takes that many page faults, at most PER_MS a millisecond, each at the
 * end of a call path of 40 frames that no other has. */
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#define DEPTH 40

/* NOLINTBEGIN(misc-no-recursion): that is what is recorded */
NAMED static int descend(volatile char *page, uint64_t path, int levels)
{
	volatile int result = 0;

	if (!levels)
		*page = 1;
	else if (path & 1)
		result += descend(page, path >> 1, levels - 1);
	else
		result -= descend(page, path >> 1, levels - 1) + 1;
	return result;
}
/* NOLINTEND(misc-no-recursion) */

int main(int argc, char **argv)
{
	long faults = number_argument(argc, argv, 1, 1000),
	     per_ms = number_argument(argc, argv, 2, 1);
	size_t size = (size_t)sysconf(_SC_PAGESIZE);
	char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (long i = 0; i < faults && page != MAP_FAILED; i++) {
		descend(page, (uint64_t)i * UINT64_C(0x9e3779b97f4a7c15), DEPTH);
		madvise(page, size, MADV_DONTNEED);
		if (i % per_ms == per_ms - 1)
			usleep(1000);
	}
	return page == MAP_FAILED;
}
