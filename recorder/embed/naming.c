#include "recorder/embed/naming.h"

struct close_job {
	struct job job;
	int fd;
};

static void run_close(struct job *job)
{
	fd_close(&CONTAINER_OF(job, struct close_job, job)->fd);
}

static void finish_close(struct job *job)
{
	free(CONTAINER_OF(job, struct close_job, job));
}

void naming_close(struct naming *naming, int *fd)
{
	struct close_job *job = *fd >= 0 ? malloc(sizeof(*job)) : NULL;

	if (!job) {
		fd_close(fd);
		return;
	}
	*job = (struct close_job){ { run_close, finish_close }, fd_take(fd) };
	worker_submit(naming->closers, &job->job);
}
