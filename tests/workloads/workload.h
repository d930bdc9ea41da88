/* tests/workloads/workload.h: what the small programs that the tests record have in common. */
#pragma once
#include <err.h>
#include <stdlib.h>

/* Keeps a function whole and under its own name, so that a test can look for it in a profile. */
#ifdef __clang__
#define NAMED __attribute__((noinline))
#else
#define NAMED __attribute__((noipa))
#endif

/* The command line's number at `index`, or `fallback` when the line is shorter. */
static inline long number_argument(int argc, char **argv, int index, long fallback)
{
	if (index >= argc)
		return fallback;

	char *end;
	long value = strtol(argv[index], &end, 10);

	if (end == argv[index] || *end || value < 0)
		errx(2, "'%s' is not a count", argv[index]);
	return value;
}
