/* held_fork: begins a fork, which userfaultfd holds up after the child has inherited its parent's
 * events or not, and prints "held". A line on standard input lets it finish, and the child's pid is
 * printed. When the input ends, the child faults on PAGES pages, whose bounds are printed last.
 * Exits with 77 if the host cannot do this. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define PAGES 3
#define EXIT_SKIP 77

static int faults_fd;

/* fork() holds the C library's locks, so this thread makes only system calls. */
static void *hold(void *unused)
{
	struct uffd_msg message;
	char byte;

	if (poll(&(struct pollfd){ .fd = faults_fd, .events = POLLIN }, 1, -1) < 0 ||
	    write(STDOUT_FILENO, "held\n", 5) < 0 || read(STDIN_FILENO, &byte, 1) < 0 ||
	    read(faults_fd, &message, sizeof(message)) < 0)
		_exit(1);
	return unused;
}

static char *map_pages(size_t size)
{
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		err(1, "mmap");
	return pages;
}

int main(void)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	volatile char *pages = map_pages(PAGES * page);
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_EVENT_FORK };
	struct uffdio_register watched = { { (unsigned long)map_pages(page), page },
					   UFFDIO_REGISTER_MODE_MISSING };
	pthread_t thread;
	char byte;

	faults_fd = (int)syscall(SYS_userfaultfd, O_NONBLOCK);
	if (faults_fd < 0 || ioctl(faults_fd, UFFDIO_API, &api) < 0 ||
	    ioctl(faults_fd, UFFDIO_REGISTER, &watched) < 0)
		err(EXIT_SKIP, "userfaultfd");
	if (pthread_create(&thread, NULL, hold, NULL))
		errx(1, "cannot start a thread");

	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (child == 0) {
		dprintf(STDOUT_FILENO, "%d\n", getpid());
		while (read(STDIN_FILENO, &byte, 1) > 0)
			;
		for (size_t i = 0; i < PAGES; i++)
			pages[i * page] = 1;
		_exit(0);
	}
	waitpid(child, NULL, 0);
	printf("%lu %lu\n", (unsigned long)pages, (unsigned long)pages + PAGES * page);
	return 0;
}
