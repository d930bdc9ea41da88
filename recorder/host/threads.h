/* recorder/host/threads.h: which threads exist, according to /proc. A zeroed list is empty.
 * Functions return 0 or -errno, and a task that has exited gives -ESRCH. */
#pragma once
#include <sys/types.h>

#include "common/base.h"

struct thread_id {
	pid_t pid, tid;
};

struct thread_list {
	struct thread_id *items;
	size_t count, capacity;
};

int thread_list_add(struct thread_list *list, pid_t pid, pid_t tid);
int thread_list_add_process(struct thread_list *list, pid_t pid);

/* Adds the threads of every process whose effective user is `user`, bar lrec itself. */
int thread_list_add_user(struct thread_list *list, uid_t user);
void thread_list_done(struct thread_list *list);

struct thread_owner {
	pid_t pid;
	uid_t user; /* the effective one */
};

int thread_owner(pid_t tid, struct thread_owner *ret);
