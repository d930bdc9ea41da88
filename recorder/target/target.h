/* recorder/target/target.h: what is recorded: a command, whole CPUs, or tasks already running. */
#pragma once
#include <sys/types.h>

#include "common/cpuset.h"
#include "recorder/cli/option.h"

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

extern const struct option_group target_option_group;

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
	size_t pid_count;
};

/* Checks the options against each other and the host. With no command and no target, it is -a. */
int target_resolve(const struct target_options *options, bool has_command, struct target *ret,
		   struct error *err);
void target_done(struct target *target);
