/* random_calls FAULTS DEPTH: takes that many page faults, each under DEPTH functions drawn from 64,
 * so that hardly two stacks share more than their roots. */
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

enum {
	PAGES = 256
};

typedef void step_fn(volatile char *page, long levels);

static step_fn *const steps[64];
static uint64_t state = 1;

#define NEXT_STEP steps[(state = state * UINT64_C(6364136223846793005) + 1) >> 58]
#define EIGHT(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7)
#define ALL(F)      \
	EIGHT(F, 0) \
	EIGHT(F, 1) EIGHT(F, 2) EIGHT(F, 3) EIGHT(F, 4) EIGHT(F, 5) EIGHT(F, 6) EIGHT(F, 7)
#define ADDRESS(n) step_##n,
#define DEFINE(n)                                                    \
	NAMED static void step_##n(volatile char *page, long levels) \
	{                                                            \
		if (levels > 1)                                      \
			NEXT_STEP(page, levels - 1);                 \
		*page = (char)1##n;                                  \
	}

ALL(DEFINE)

static step_fn *const steps[64] = { ALL(ADDRESS) };

int main(int argc, char **argv)
{
	long faults = number_argument(argc, argv, 1, 1000),
	     depth = number_argument(argc, argv, 2, 8);
	long page = sysconf(_SC_PAGESIZE);
	size_t size = (size_t)(PAGES * page);
	char *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (long i = 0; i < faults && area != MAP_FAILED; i++) {
		NEXT_STEP(area + i % PAGES * page, depth);
		if (i % PAGES == PAGES - 1)
			madvise(area, size, MADV_DONTNEED);
	}
	return area == MAP_FAILED;
}
