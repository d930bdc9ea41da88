/* A preload that plants CPU work in any program: EXTRA_TURNS turns of two instructions, with no
 * fault and no system call. */
#include <stdlib.h>

void planted_work(void);

__attribute__((constructor)) void planted_work(void)
{
	long turns = strtol(getenv("EXTRA_TURNS") ?: "0", NULL, 10) + 1;

#ifdef __x86_64__
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
	__asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
}
