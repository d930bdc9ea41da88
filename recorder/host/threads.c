#include "recorder/host/threads.h"

#include <string.h>

#include "common/file.h"
#include "recorder/host/proc.h"

int thread_list_add(struct thread_list *list, pid_t pid, pid_t tid)
{
	TRY(ARRAY_RESERVE(list->items, list->capacity, list->count + 1));
	list->items[list->count++] = (struct thread_id){ pid, tid };
	return 0;
}

int thread_list_add_process(struct thread_list *list, pid_t pid)
{
	AUTO(proc_walk_done) struct proc_walk threads;
	int rc = proc_walk_threads(pid, &threads);

	if (rc < 0)
		return rc == -ENOENT ? -ESRCH : rc;
	for (pid_t tid; (tid = proc_walk_next(&threads));)
		TRY(thread_list_add(list, pid, tid));
	return 0;
}

int thread_list_add_user(struct thread_list *list, uid_t user)
{
	AUTO(proc_walk_done) struct proc_walk processes;
	pid_t self = getpid();

	TRY(proc_walk_processes(&processes));
	for (pid_t pid; (pid = proc_walk_next(&processes));) {
		struct thread_owner owner;

		if (pid == self || thread_owner(pid, &owner) < 0 || owner.user != user)
			continue;

		int rc = thread_list_add_process(list, pid);

		if (rc < 0 && rc != -ESRCH)
			return rc;
	}
	return 0;
}

void thread_list_done(struct thread_list *list)
{
	free(list->items);
	*list = (struct thread_list){ 0 };
}

int thread_owner(pid_t tid, struct thread_owner *ret)
{
	AUTO(buf_done) struct buf status = { 0 };
	int rc = file_read(&status, "/proc/%d/status", tid);

	if (rc < 0)
		return rc == -ENOENT ? -ESRCH : rc;

	/* The kernel escapes new lines in the task's name, so these cannot be forged. */
	const char *pid = strstr(buf_text(&status), "\nTgid:\t");
	const char *real_user = strstr(buf_text(&status), "\nUid:\t");
	const char *user = real_user ? strchr(real_user + strlen("\nUid:\t"), '\t') : NULL;

	if (!pid || !user)
		return -EBADMSG;
	ret->pid = (pid_t)strtol(pid + strlen("\nTgid:\t"), NULL, 10);
	ret->user = (uid_t)strtoul(user, NULL, 10);
	return 0;
}
