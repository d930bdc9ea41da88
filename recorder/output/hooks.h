/* recorder/output/hooks.h: running --on-segment or --ship on finished files, one at a time and in
 * order. A worker forks them. What goes wrong with a hook is said and counted, and is never a
 * failure. A command of --ship has a time limit, and its failure delays the next. */
#pragma once
#include <sys/types.h>

#include "common/buf.h"
#include "common/loop.h"
#include "recorder/host/signals.h"
#include "recorder/output/output_options.h"

#define HOOKS_WAITING_MAX 64 /* beyond this the oldest waiting segment goes without its hook */

struct hook_counts {
	bool retries; /* the command is that of --ship */
	uint64_t succeeded, failed;
	uint64_t timed_out;       /* these count as failed too */
	uint64_t skipped;         /* the queue was full, or lrec ended first */
	uint64_t last_success_ns; /* on the wall clock, or 0 */
};

typedef void hook_ended_fn(void *context, const char *path, bool succeeded);

/* A zeroed struct runs none. */
struct hooks {
	struct buf script;
	const struct signals *signals;
	struct loop *loop;
	struct worker *worker;
	struct job job;
	pid_t spawned; /* the job's result, or -errno */
	hook_ended_fn *ended;
	void *context;

	char *waiting[HOOKS_WAITING_MAX];
	size_t waiting_count;
	pid_t pid;          /* of the hook that is running, or 0 */
	char *running_path; /* set from before the fork */
	uint64_t started_ns;
	bool called_slow, closed;
	struct hook_counts counts;

	/* For --ship. The timer is the running command's, or else that of the pause. */
	uint64_t timeout_ns; /* 0 for --on-segment */
	int timer_fd;
	unsigned failures; /* in a row */
	bool pausing, timed_out, winding_down;
};

/* On failure too, call hooks_done(). */
int hooks_open(struct hooks *hooks, const struct output_options *options,
	       const struct signals *signals, struct loop *loop, struct error *err);
void hooks_done(struct hooks *hooks);

/* `ended` may be NULL. It is not called for a hook that is abandoned or skipped. */
void hooks_listen(struct hooks *hooks, hook_ended_fn *ended, void *context);

void hooks_add(struct hooks *hooks, const char *path);

/* The segment has been deleted. If its hook was running or waiting, returns what that had yet to
 * do, as the words after "before its hook". */
const char *hooks_forget(struct hooks *hooks, const char *path);

/* Call it on SIGCHLD. */
void hooks_reap(struct hooks *hooks);

static inline bool hooks_busy(const struct hooks *hooks)
{
	return hooks->running_path || (hooks->waiting_count && !hooks->closed);
}

/* The recording has ended: --ship tries at once, and gives up after a few failures in a row. */
void hooks_wind_down(struct hooks *hooks);

/* No further hook starts. Returns whether one is running that has a time limit. */
bool hooks_close(struct hooks *hooks);

/* Drops the hooks that wait. A running one is left to itself, but one of --ship is ended. */
void hooks_abandon(struct hooks *hooks);
