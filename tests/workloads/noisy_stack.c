/* noisy_stack [COUNT]: takes COUNT minor faults in touch_page, each under a stack of fresh random
 * bytes that is deeper than any stack copy. */
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "workload.h"

NAMED static void touch_page(volatile char *page)
{
	*page = 1;
}

int main(int argc, char **argv)
{
	long count = number_argument(argc, argv, 1, 100);
	size_t size = (size_t)sysconf(_SC_PAGESIZE);
	char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char noise[1 << 16];

	if (page == MAP_FAILED)
		err(1, "mmap");
	for (long i = 0; i < count; i++) {
		if (getrandom(noise, sizeof(noise), 0) < 0)
			err(1, "getrandom");
		if (madvise(page, size, MADV_DONTNEED) < 0)
			err(1, "madvise");
		touch_page(page);
	}
	return 0;
}
