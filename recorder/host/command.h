/* recorder/host/command.h: the command, which is forked early and held until its events are open.
 */
#pragma once
#include <sys/resource.h>
#include <sys/types.h>

#include "recorder/host/signals.h"

#define COMMAND_GRACE (5 * NS_PER_SEC) /* how long it gets to end after SIGTERM */

struct command {
	const char *name;
	pid_t pid; /* 0 without a command */
	int channel;
	bool started, ended;
	int status; /* wait's, once it has ended */
	struct rusage usage;
};

#define COMMAND_INIT          \
	{                     \
		.channel = -1 \
	}

/* Runs in the child, before it is held. Only async-signal-safe calls may be made. */
typedef void command_prepare_fn(void *context);

/* `prepare` may be NULL. If lrec ends before command_start(), the child ends without running it. */
int command_fork(struct command *command, char *const *argv, const struct signals *signals,
		 command_prepare_fn *prepare, void *context, struct error *err);

/* For `prepare`: goes the child's way once in advance, with an exec that must fail, so that it
 * takes no page fault between `prepare` and the real one. Signals and privileges are given back. */
void command_rehearse(const struct signals *signals);

/* Lets it go, and waits for the exec. If that fails, command_exit_status() is 126 or 127. */
int command_start(struct command *command, struct error *err);

/* Collects its status if it has ended, without waiting. Returns whether it has. */
bool command_reap(struct command *command);

static inline bool command_is_running(const struct command *command)
{
	return command->started && !command->ended;
}

/* Sends SIGTERM, if it is running. */
void command_terminate(const struct command *command);

/* Its status as a shell shows it. */
int command_exit_status(const struct command *command);

/* Ends a command that was never started. One that is running is left to itself. */
void command_done(struct command *command);
