/* forks [COUNT]: forks COUNT children, one after another, each of which exits at once. */
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

int main(int argc, char **argv)
{
	for (long left = number_argument(argc, argv, 1, 100); left; left--) {
		pid_t child = fork();

		if (child == 0)
			_exit(0);
		if (child < 0 || waitpid(child, NULL, 0) < 0)
			err(1, "fork");
	}
	return 0;
}
