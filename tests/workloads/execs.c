/* execs [COUNT [FAULTS]]: runs /bin/true COUNT times, one after another. Spread evenly among them,
 * it takes FAULTS major faults itself, in read_cold_page. */
#include <spawn.h>
#include <sys/wait.h>

#include "major_fault.h"

static void run_true(void)
{
	char path[] = "/bin/true";
	char *arguments[] = { path, NULL };
	pid_t child;

	if (posix_spawn(&child, path, NULL, NULL, arguments, environ) ||
	    waitpid(child, NULL, 0) < 0)
		errx(1, "cannot run %s", path);
}

int main(int argc, char **argv)
{
	long count = number_argument(argc, argv, 1, 100);
	long faults = number_argument(argc, argv, 2, 0);
	struct cold_page page = faults ? cold_page_make() : (struct cold_page){ 0 };
	long taken = 0;

	for (long done = 1; done <= count; done++) {
		run_true();
		for (; taken * count < faults * done; taken++)
			cold_page_fault(&page);
	}
	return 0;
}
