/* loop [MILLIONS]: runs that many million instructions in known_loop. */
#include "../workloads/workload.h"

NAMED static void known_loop(long turns)
{
	__asm__ volatile("1: subs %0, %0, 1\n"
			 "   b.ne 1b"
			 : "+r"(turns)
			 :
			 : "cc");
}

int main(int argc, char **argv)
{
	known_loop(number_argument(argc, argv, 1, 20) * 1000000 / 2);
	return 0;
}
