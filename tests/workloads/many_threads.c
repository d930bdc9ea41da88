/* many_threads FIRST [MORE [GAP_US]]: starts FIRST threads and prints "ready". Then two threads
 * start up to MORE, with a pause between, and every fourth of those starts one of its own. When
 * standard input ends, each thread faults on PAGES pages of its own and exits. The last line gives
 * the number of threads, and the bounds of those pages. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#define PAGES 3
#define STACK_SIZE ((size_t)256 * 1024)

static char *region;
static long page_size, more, gap_us;
static atomic_long started, numbered, finished;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void start(void *(*run)(void *))
{
	pthread_attr_t attr;
	pthread_t thread;

	started++;
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	if (pthread_create(&thread, &attr, run, NULL))
		errx(1, "cannot start a thread");
	pthread_attr_destroy(&attr);
}

NAMED static void *fault_once_let_go(void *unused)
{
	volatile char *pages = region + numbered++ * PAGES * page_size;

	pthread_rwlock_rdlock(&gate);
	for (long i = 0; i < PAGES; i++)
		pages[i * page_size] = 1;
	finished++;
	return unused;
}

static void *start_another(void *unused)
{
	start(fault_once_let_go);
	return fault_once_let_go(unused);
}

static void *keep_starting(void *unused)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	struct timespec gap = { .tv_nsec = gap_us * 1000 };

	for (long i = 0; i < more / 2 && ppoll(&input, 1, &gap, NULL) == 0; i++)
		start(i % 4 ? fault_once_let_go : start_another);
	return fault_once_let_go(unused);
}

int main(int argc, char **argv)
{
	long first = number_argument(argc, argv, 1, 10);
	char byte;

	more = number_argument(argc, argv, 2, 0);
	gap_us = number_argument(argc, argv, 3, 1000);
	page_size = sysconf(_SC_PAGESIZE);

	size_t size = (size_t)((first + 2 * more + 2) * PAGES * page_size);

	region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (region == MAP_FAILED)
		err(1, "mmap");
	madvise(region, size, MADV_NOHUGEPAGE);
	pthread_rwlock_wrlock(&gate);
	for (long i = 0; i < first; i++)
		start(fault_once_let_go);
	for (int i = 0; more && i < 2; i++)
		start(keep_starting);
	dprintf(STDOUT_FILENO, "ready\n");
	while (read(STDIN_FILENO, &byte, 1) > 0)
		;
	pthread_rwlock_unlock(&gate);
	/* A thread finishes after all that it starts has been counted, so read in this order. */
	for (long done = finished; done < started; done = finished)
		usleep(1000);
	printf("%ld %lu %lu\n", (long)started, (unsigned long)region, (unsigned long)region + size);
	return 0;
}
