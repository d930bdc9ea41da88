/* steady_faults COUNT PER_SECOND: takes COUNT minor faults in touch_page, evenly spaced, and prints
 * how many it managed a second. It never sleeps, and never hurries to make up for a delay. */
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#include "workload.h"

NAMED static void touch_page(volatile char *page)
{
	*page = 1;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	long count = number_argument(argc, argv, 1, 1000);
	long rate = number_argument(argc, argv, 2, 1000);
	char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	volatile char stack[8192] = { 0 }; /* so that a stack copy has nothing to trim */
	double start = now();

	if (page == MAP_FAILED || !rate)
		errx(1, "cannot start");
	for (long i = 0; i < count; i++) {
		double next = now() + 1 / (double)rate;

		touch_page(page);
		madvise(page, 1, MADV_DONTNEED);
		while (now() < next)
			;
	}
	printf("%.0f faults a second\n", (double)count / (now() - start));
	return stack[0];
}
