/* spin [MILLISECONDS]: uses that much CPU time, in main -> spin_outer -> spin_inner. */
#include <time.h>

#include "workload.h"

NAMED static void spin_inner(void)
{
	for (volatile int i = 0; i < 200000; i++)
		;
}

NAMED static void spin_outer(long milliseconds)
{
	struct timespec used;

	do {
		spin_inner();
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	} while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds);
}

int main(int argc, char **argv)
{
	spin_outer(number_argument(argc, argv, 1, 100));
	return 0;
}
