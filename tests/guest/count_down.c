/* count_down TURNS: runs a number of instructions that is in proportion to TURNS. */
#include "../workloads/workload.h"

int main(int argc, char **argv)
{
	for (volatile long left = number_argument(argc, argv, 1, 0); left > 0;)
		left--;
	return 0;
}
