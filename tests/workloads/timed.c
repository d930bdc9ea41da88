/* timed FILE COMMAND...: runs COMMAND, and writes its wall and CPU seconds to FILE. */
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds(struct timeval time)
{
	return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int argc, char **argv)
{
	double start = now();
	struct rusage usage;
	pid_t child;
	int status;

	if (argc < 3)
		errx(2, "usage: timed FILE COMMAND...");
	if (posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) ||
	    wait4(child, &status, 0, &usage) < 0 || status)
		errx(1, "%s failed", argv[2]);

	double wall = now() - start;
	FILE *out = fopen(argv[1], "w");

	if (!out)
		err(1, "%s", argv[1]);
	fprintf(out, "%f %f\n", wall, seconds(usage.ru_utime) + seconds(usage.ru_stime));
	return fclose(out) != 0;
}
