/* fixed_work [FAULTS [CALLS [TURNS]]]: takes that many page faults, makes that many system calls
 * and turns a loop that often. None of the three changes the count of another. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

NAMED static void take_faults(long count)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), size = (size_t)(count + 1) * page;
	volatile char *area =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED)
		err(1, "mmap");
	madvise((void *)area, size, MADV_NOHUGEPAGE);
	for (long i = 0; i < count; i++)
		area[i * page] = 1;
}

NAMED static void make_calls(long count)
{
	while (count--)
		syscall(SYS_getppid);
}

NAMED static void turn(long count)
{
	for (unsigned long state = 1; count--;) {
		state = state * state + 1;
		__asm__ volatile("" : "+r"(state));
	}
}

int main(int argc, char **argv)
{
	take_faults(number_argument(argc, argv, 1, 0));
	make_calls(number_argument(argc, argv, 2, 0));
	turn(number_argument(argc, argv, 3, 0));
	return 0;
}
