/* paced_faults COUNT PER_MS: takes COUNT minor faults in touch_page, at most PER_MS a millisecond.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

NAMED static void touch_page(volatile char *page)
{
	*page = 1;
}

int main(int argc, char **argv)
{
	long count = number_argument(argc, argv, 1, 1000);
	long burst = number_argument(argc, argv, 2, 1);
	char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED || !burst)
		errx(1, "cannot start");
	for (long i = 1; i <= count; i++) {
		touch_page(page);
		madvise(page, 1, MADV_DONTNEED);
		if (i % burst == 0)
			usleep(1000);
	}
	return 0;
}
