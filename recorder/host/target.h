/* recorder/host/target.h: what is recorded: a command, whole CPUs, or tasks already running. */
#pragma once
#include <sys/types.h>

#include "common/cpuset.h"
#include "common/error.h"
#include "recorder/host/threads.h"

/* Zeroed means nothing was given. */
struct target_options {
	bool all_cpus;    /* -a */
	const char *cpus; /* -C */
	const char *pids; /* -p */
	const char *tids; /* -t */
	const char *user; /* -u */
	bool per_thread;
	enum choice no_inherit; /* -i */
};

enum target_kind {
	TARGET_COMMAND, /* the command and its descendants */
	TARGET_CPUS,    /* everything that runs on some CPUs */
	TARGET_TASKS,   /* -p, -t or -u */
};

struct target {
	enum target_kind kind;
	struct cpuset cpus;   /* where samples are taken */
	struct cpuset online; /* where sideband is taken */
	bool per_thread;      /* a ring for each thread, not for each CPU */
	bool inherit;
	pid_t command; /* set by the caller once the command is forked; 0 without one */

	/* For TARGET_TASKS: the processes that hold the recorded threads, complete once the
	 * counters are open. */
	pid_t *pids;
	size_t pid_count, pid_capacity;

	bool every_cpu;            /* no -C: a CPU that comes online is sampled too */
	struct thread_list chosen; /* -t, and -p with a tid of 0 */
	bool by_user;              /* -u */
	uid_t user;
};

/* Checks the options against each other and the host. With no command and no target, it is -a. */
int target_resolve(const struct target_options *options, bool has_command, struct target *ret,
		   struct error *err);
void target_done(struct target *target);

/* Appends the threads that a TARGET_TASKS names now. Those that have exited are no error. */
int target_list_threads(const struct target *target, struct thread_list *out, struct error *err);

/* Puts the mount of the cgroup hierarchy that has the perf_event controller into an empty `out`, if
 * there is one. Returns 0 or -errno. */
int target_find_cgroup_root(struct buf *out);

/* Opens the directory of a cgroup, named as for -G. Returns the descriptor. */
int target_open_cgroup(const char *name, struct error *err);
