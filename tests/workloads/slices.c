/* slices THREADS STEPS: reads threads' indexes, a byte each. The first time, that thread starts and
 * prints its id. After that it does a fixed piece of work, and prints its CPU and wall nanoseconds.
 * The threads share their code and data, so only what records them sets them apart. */
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

#define THREADS_MOST 32
#define TABLE_SIZE (1U << 16) /* 256 KiB, which suffers when a core's own cache is shared */
#define DEPTH 24

static uint32_t table[TABLE_SIZE];
static sem_t turns[THREADS_MOST];
static long steps;

static long long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
__attribute__((noinline)) static uint32_t descend(int depth)
{
	volatile uint32_t frame[48] = { 0 };
	uint32_t at = 0;

	if (depth)
		return descend(depth - 1) + frame[depth];
	for (long i = 0; i < steps; i++)
		at = table[at];
	return at;
}

static void *serve(void *turn)
{
	for (printf("%d\n", gettid()); sem_wait(turn) == 0;) {
		long long cpu = now(CLOCK_THREAD_CPUTIME_ID), wall = now(CLOCK_MONOTONIC);
		volatile uint32_t result = descend(DEPTH);

		(void)result;
		printf("%lld %lld\n", now(CLOCK_THREAD_CPUTIME_ID) - cpu,
		       now(CLOCK_MONOTONIC) - wall);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	long count = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
	pthread_t thread;

	if (count < 1 || count > THREADS_MOST)
		errx(2, "usage: slices THREADS STEPS");
	steps = strtol(argv[2], NULL, 10);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (uint32_t i = 0; i < TABLE_SIZE; i++)
		table[i] = (i * 25173 + 13849) % TABLE_SIZE; /* one cycle through all */
	for (long i = 0; i < count; i++)
		sem_init(&turns[i], 0, 0);
	for (int index, started = 0; (index = getchar()) >= 0 && index < count;)
		if (index < started)
			sem_post(&turns[index]);
		else if (pthread_create(&thread, NULL, serve, &turns[started++]))
			errx(1, "cannot start a thread");
	return 0;
}
