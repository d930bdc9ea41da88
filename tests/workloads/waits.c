/* waits planted MS | calm MS | deadlock | pingpong MS [PASSES_A_SECOND]
 * Threads that wait in known ways. Each has its job as its name, and ends by printing that, then
 * the nanoseconds that it waited in plant_NAME() by its own clocks, those that it was there, and
 * those that it was in a run queue. Those of calm and pingpong wait however late they start. */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

#define MS UINT64_C(1000000)

static uint64_t end_ns, rate;
static pthread_mutex_t locks[2] = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER };
static pthread_barrier_t barrier;
static int there[2], back[2], file, first_cpu;

static uint64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static bool time_is_left(void)
{
	return read_clock(CLOCK_MONOTONIC) < end_ns;
}

static void check(bool good, const char *what)
{
	if (!good)
		err(1, "%s", what);
}

static void keep_to_one_cpu(void)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET((size_t)first_cpu, &set);
	check(sched_setaffinity(0, sizeof(set), &set) == 0, "sched_setaffinity");
}

/* A C library without frame pointers hides its caller from -g, so each job has a frame to spare. */
NAMED static void do_sleep(void)
{
	do
		usleep(7000);
	while (time_is_left());
}

NAMED static void do_hold(void)
{
	do {
		pthread_mutex_lock(&locks[0]);
		check(write(there[1], "", 1) == 1, "write");
		usleep(20000);
		pthread_mutex_unlock(&locks[0]);
		usleep(1000);
	} while (time_is_left());
	close(there[1]);
}

NAMED static void do_mutex(void)
{
	while (time_is_left()) {
		pthread_mutex_lock(&locks[0]);
		pthread_mutex_unlock(&locks[0]);
		sched_yield();
	}
}

NAMED static void do_pipe(void)
{
	for (char byte; read(there[0], &byte, 1) == 1;)
		;
}

NAMED static void do_fsync(void)
{
	static char block[256 * 1024];

	while (time_is_left())
		check(pwrite(file, block, sizeof(block), 0) > 0 && fsync(file) == 0, "fsync");
}

NAMED static void do_busy(void)
{
	keep_to_one_cpu();
	while (time_is_left())
		for (volatile int i = 0; i < 10000; i++)
			;
}

NAMED static void lock_both(int first)
{
	pthread_mutex_lock(&locks[first]);
	if (pthread_barrier_wait(&barrier) != 0)
		check(write(STDOUT_FILENO, "stuck\n", 6) == 6, "write");
	pthread_mutex_lock(&locks[!first]);
	abort();
}

NAMED static void do_left(void)
{
	lock_both(0);
}

NAMED static void do_right(void)
{
	lock_both(1);
}

/* A pass is one way. It keeps to the rate, if there is one, by sleeping now and then. */
NAMED static void do_ping(void)
{
	uint64_t start = read_clock(CLOCK_MONOTONIC), passes = 0;
	char byte = 0;

	keep_to_one_cpu();
	do {
		for (int i = 0; i < 50; i++, passes += 2)
			check(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1,
			      "ping");
		if (rate && start + passes * 1000 * MS / rate > read_clock(CLOCK_MONOTONIC) + MS)
			usleep(1000);
	} while (time_is_left());
	close(there[1]);
	printf("passes %" PRIu64 "\n", passes);
}

NAMED static void do_pong(void)
{
	keep_to_one_cpu();
	for (char byte; read(there[0], &byte, 1) == 1;)
		check(write(back[1], &byte, 1) == 1, "pong");
}

/* The scheduler's own count of the thread's time in a run queue. */
static uint64_t queued_ns(void)
{
	char text[96] = "", *second;
	int fd = open("/proc/thread-self/schedstat", O_RDONLY);

	if (fd < 0)
		return 0;
	check(read(fd, text, sizeof(text) - 1) > 0, "schedstat");
	close(fd);
	second = strchr(text, ' ');
	return second ? strtoull(second, NULL, 10) : 0;
}

/* All that a thread does not spend on a CPU, it waits, unless a hypervisor has taken the CPU. */
#define JOB(name)                                                                         \
	NAMED static void *plant_##name(void *unused)                                     \
	{                                                                                 \
		uint64_t start = read_clock(CLOCK_MONOTONIC);                             \
		uint64_t cpu = read_clock(CLOCK_THREAD_CPUTIME_ID), queued = queued_ns(); \
                                                                                          \
		prctl(PR_SET_NAME, #name);                                                \
		do_##name();                                                              \
		cpu = read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu;                          \
                                                                                          \
		uint64_t life = read_clock(CLOCK_MONOTONIC) - start;                      \
                                                                                          \
		printf(#name " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", life - cpu, life,  \
		       queued_ns() - queued);                                             \
		return unused;                                                            \
	}

JOB(sleep)
JOB(hold)
JOB(mutex)
JOB(pipe)
JOB(fsync)
JOB(busy)
JOB(left)
JOB(right)
JOB(ping)
JOB(pong)

NAMED static void *plant_rival(void *unused)
{
	prctl(PR_SET_NAME, "rival");
	do_busy();
	return unused;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void *(*jobs[8])(void *);
	} modes[] = {
		{ "planted",
		  { plant_sleep, plant_hold, plant_mutex, plant_pipe, plant_fsync, plant_busy,
		    plant_rival } },
		{ "calm", { plant_sleep, plant_hold, plant_pipe } },
		{ "deadlock", { plant_left, plant_right } },
		{ "pingpong", { plant_ping, plant_pong } },
	};
	pthread_t threads[8];
	size_t count = 0;

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	end_ns = read_clock(CLOCK_MONOTONIC) + (uint64_t)number_argument(argc, argv, 2, 0) * MS;
	rate = (uint64_t)number_argument(argc, argv, 3, 0);
	first_cpu = sched_getcpu();
	file = open(".", O_TMPFILE | O_WRONLY, 0600);
	check(pipe(there) == 0 && pipe(back) == 0, "pipe");
	pthread_barrier_init(&barrier, NULL, 2);
	for (size_t i = 0; argc > 1 && i < sizeof(modes) / sizeof(*modes); i++)
		for (; !strcmp(argv[1], modes[i].name) && modes[i].jobs[count]; count++)
			check(!pthread_create(&threads[count], NULL, modes[i].jobs[count], NULL),
			      "pthread_create");
	for (size_t i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return count ? 0 : 2;
}
