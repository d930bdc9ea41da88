/* recorder/host/proc.h: the one walker of /proc, and what it says of a process.
 * Everything here blocks. Any thread may call it. */
#pragma once
#include <dirent.h>
#include <sys/types.h>

#include "common/buf.h"

/* Whether lrec runs in a pid namespace other than the first, as far as /proc tells. */
bool proc_in_child_pid_namespace(void);

/* Whether /proc is that of another pid namespace, so that its ids mean other tasks than those of
 * records and system calls. */
bool proc_is_foreign(void);

/* The time on a clock as records have it, which no time namespace shifts. */
uint64_t proc_record_clock(clockid_t clock);

/* A walk that failed to begin is empty. */
struct proc_walk {
	DIR *folder;
};

/* These begin a walk, and return 0 or -errno. */
int proc_walk_processes(struct proc_walk *ret);
int proc_walk_threads(pid_t pid, struct proc_walk *ret);

/* The next id, or 0 at the end. */
pid_t proc_walk_next(struct proc_walk *walk);
void proc_walk_done(struct proc_walk *walk);

struct proc_stat {
	const char *name;
	pid_t parent;
	size_t thread_count;
	uint64_t user_ticks;
	uint64_t start_ticks; /* since boot */
	bool runnable;
	bool busy;   /* runnable, or in an uninterruptible wait */
	bool zombie; /* its leader is, though other threads may run */
	bool kernel_thread;
};

/* These return 0 or -errno. The name lies in `text`. */
int proc_read_stat(pid_t pid, struct buf *text, struct proc_stat *ret);
int proc_read_thread_stat(pid_t pid, pid_t tid, struct buf *text, struct proc_stat *ret);

/* When a process started, by the wall clock, and at most a tick early. */
uint64_t proc_started_at(const struct proc_stat *status);

/* Reads a number and the one character after it. */
static inline uint64_t proc_take_number(char **text, int base)
{
	uint64_t value = strtoull(*text, text, base);

	*text += **text != '\0';
	return value;
}
