/* planted KIND AMOUNT [CULPRIT EXTRA]: ten functions, step_0 to step_9, each do some multiple of
 * AMOUNT of one kind of work: faults, calls or turns. step_CULPRIT does EXTRA more. Faults and
 * calls happen inside the C library. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

static void *(*volatile fill)(void *, int, size_t) = memset;

/* As if from a header of the system, so that the steps get the blame for it. */
#line 1 "/usr/include/planted.h"
__attribute__((always_inline)) static inline void work(char kind, long count)
{
	if (kind == 'f') {
		size_t size = (size_t)count * (size_t)sysconf(_SC_PAGESIZE);
		char *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				  -1, 0);

		if (area == MAP_FAILED)
			err(1, "mmap");
		madvise(area, size, MADV_NOHUGEPAGE);
		fill(area, 1, size);
		munmap(area, size);
	} else if (kind == 'c') {
		while (count--)
			getppid();
	} else {
		for (unsigned long state = 1; count--;) {
			state = state * state + 1;
			__asm__ volatile("" : "+r"(state));
		}
	}
}

#line 38 __BASE_FILE__
/* Each has its own multiple, so the culprit is seldom the heaviest. */
#define STEP(number)                                                        \
	NAMED static void step_##number(char kind, long amount, long extra) \
	{                                                                   \
		work(kind, amount *(1 + (number)) + extra);                 \
	}

/* clang-format off */
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9)

int main(int argc, char **argv)
/* clang-format on */
{
	static void (*const steps[])(char, long, long) = { step_0, step_1, step_2, step_3, step_4,
							   step_5, step_6, step_7, step_8, step_9 };
	long amount = number_argument(argc, argv, 2, 1),
	     culprit = number_argument(argc, argv, 3, 0);
	long extra = number_argument(argc, argv, 4, 0);

	if (argc < 3)
		errx(2, "usage: planted KIND AMOUNT [CULPRIT EXTRA]");
	for (long i = 0; i < 10; i++)
		steps[i](*argv[1], amount, i == culprit ? extra : 0);
	return 0;
}
