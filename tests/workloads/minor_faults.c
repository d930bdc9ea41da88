/* minor_faults [COUNT]: takes exactly COUNT minor faults in touch_page, in little memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

enum {
	PAGES = 256
};

NAMED static void touch_page(volatile char *page)
{
	*page = 1;
}

int main(int argc, char **argv)
{
	long count = number_argument(argc, argv, 1, 1000);
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char *area = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	if (area == MAP_FAILED)
		err(1, "mmap");
	madvise(area, PAGES * page, MADV_NOHUGEPAGE);
	for (long i = 0; i < count; i++) {
		if (i % PAGES == 0 && madvise(area, PAGES * page, MADV_DONTNEED) < 0)
			err(1, "madvise");
		touch_page(area + i % PAGES * page);
	}
	return 0;
}
