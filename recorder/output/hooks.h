/* recorder/output/hooks.h: running --on-segment on finished files, one at a time and in order.
 * A worker forks them. What goes wrong with a hook is said and counted, and is never a failure. */
#pragma once
#include <sys/types.h>

#include "common/buf.h"
#include "common/loop.h"
#include "recorder/host/signals.h"

#define HOOKS_WAITING_MAX 64 /* beyond this the oldest waiting segment goes without its hook */

struct hook_counts {
	uint64_t succeeded, failed;
	uint64_t skipped;       /* the queue was full, or lrec ended first */
	uint64_t deleted_first; /* segments deleted before their hook had run to its end */
};

/* A zeroed struct runs none. */
struct hooks {
	struct buf script;
	const struct signals *signals;
	struct loop *loop;
	struct worker *worker;
	struct job job;
	pid_t spawned; /* the job's result, or -errno */

	char *waiting[HOOKS_WAITING_MAX];
	size_t waiting_count;
	pid_t pid;          /* of the hook that is running, or 0 */
	char *running_path; /* set from before the fork */
	uint64_t started_ns;
	bool called_slow, abandoned;
	struct hook_counts counts;
};

/* `command` may be NULL. On failure too, call hooks_done(). */
int hooks_open(struct hooks *hooks, const char *command, const struct signals *signals,
	       struct loop *loop, struct error *err);
void hooks_done(struct hooks *hooks);

void hooks_add(struct hooks *hooks, const char *path);

/* The segment has been deleted. */
void hooks_forget(struct hooks *hooks, const char *path);

/* Call it on SIGCHLD. */
void hooks_reap(struct hooks *hooks);

static inline bool hooks_busy(const struct hooks *hooks)
{
	return hooks->running_path;
}

/* Leaves a running hook to itself and drops those that wait, saying so. */
void hooks_abandon(struct hooks *hooks);
