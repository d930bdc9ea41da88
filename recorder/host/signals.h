/* recorder/host/signals.h: signals as a descriptor, and their return to a child as they were. */
#pragma once
#include <signal.h>

#include "common/error.h"

#define SIGNALS_CHANGED 4

struct signals {
	int fd;
	sigset_t taken;
	sigset_t original_mask;
	struct sigaction original_actions[SIGNALS_CHANGED];
};

#define SIGNALS_INIT     \
	{                \
		.fd = -1 \
	}

/* Takes SIGINT, SIGTERM, SIGUSR2, SIGCHLD and, unless it is ignored, SIGHUP. Turns SIGPIPE and
 * SIGXFSZ into errors of the write. Call it before any thread starts. */
int signals_take(struct signals *signals, struct error *err);
void signals_done(struct signals *signals);

/* The next pending signal, or 0. */
int signals_next(const struct signals *signals);

/* Lets the signals that end lrec do so at once, during a wait that has nothing to clean up. */
void signals_allow_death(const struct signals *signals, bool allow);

/* Exits with status 255 after `ns`, whatever lrec is then waiting for. A later call replaces it. */
void signals_set_deadline(uint64_t ns);

/* For a child between fork and exec. */
void signals_restore(const struct signals *signals);

/* Ends this process by `number`, without a core dump. */
_Noreturn void signals_die_by(int number);
