/* family: page faults in every kind of task that a recorder must name: a thread, a renamed thread,
 * a child that never execs, its child, one that execs, and a thread that outlives its leader. */
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

NAMED static void fault_once(void)
{
	volatile char *page =
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		err(1, "mmap");
	*page = 1;
}

static void *run_thread(void *name)
{
	fault_once();
	prctl(PR_SET_NAME, name);
	fault_once();
	return NULL;
}

static void *outlive(void *leader)
{
	pthread_join(*(pthread_t *)leader, NULL);
	fault_once();
	return NULL;
}

static bool in_child(void)
{
	pid_t child = fork();

	if (child < 0 || (child && waitpid(child, NULL, 0) < 0))
		err(1, "fork");
	return !child;
}

int main(int argc, char **argv)
{
	static pthread_t leader, thread;
	static char name[] = "renamed";

	fault_once();
	if (argc > 1)
		return 0;
	if (pthread_create(&thread, NULL, run_thread, name) || pthread_join(thread, NULL))
		errx(1, "cannot run a thread");
	if (in_child()) {
		prctl(PR_SET_NAME, "child");
		if (in_child())
			fault_once();
		_exit(0);
	}
	if (in_child()) {
		execl(argv[0], argv[0], "again", NULL);
		err(1, "exec");
	}
	leader = pthread_self();
	if (pthread_create(&thread, NULL, outlive, &leader))
		errx(1, "cannot run a thread");
	pthread_exit(NULL);
}
