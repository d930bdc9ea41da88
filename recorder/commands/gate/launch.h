/* recorder/commands/gate/launch.h: one run of a command under steady conditions, and what wait4
 * says of it. Each run is a session of its own, so that a signal can reach all that it started. */
#pragma once
#include "recorder/commands/gate/options.h"
#include "recorder/commands/gate/streams.h"
#include "recorder/host/command.h"

/* What can be known of a run with no counter. */
enum usage_field {
	USAGE_WALL_TIME,
	USAGE_CPU_TIME,
	USAGE_PEAK_RSS,
	USAGE_FAULTS,
	USAGE_MINOR_FAULTS,
	USAGE_MAJOR_FAULTS,
	USAGE_SWITCHES,
	USAGE_COUNT
};

struct run_usage {
	uint64_t values[USAGE_COUNT];
	uint64_t rss_floor; /* the peak before the exec, which the kernel carries over */
	bool outlived;      /* some of its processes were still there when it ended */
};

struct launcher {
	const struct gate_options *options;
	struct signals signals;
	struct streams streams;
	struct before_exec *before_exec; /* shared with the child */
	bool aslr_off;
	int aslr_refusal; /* the errno, if it could not be turned off */
	int interruption; /* the signal that ended the gate, or 0 */
};

#define LAUNCHER_INIT                                            \
	{                                                        \
		.signals = SIGNALS_INIT, .streams = STREAMS_INIT \
	}

int launcher_open(struct launcher *launcher, const struct gate_options *options, struct error *err);

/* Signals end lrec at once from here on. */
void launcher_done(struct launcher *launcher);

/* Runs --prepare, then forks the command and holds it, so that counters can be opened on it. */
int launch_hold(struct launcher *launcher, char *const *argv, struct command *ret,
		struct error *err);

/* Lets it go and waits for it. Any status but 0, a timeout and a signal to lrec are errors. */
int launch_finish(struct launcher *launcher, struct command *command, struct run_usage *ret,
		  struct error *err);

/* One unmeasured run under the same conditions, in which a child of lrec's calls `run` to start
 * `argv`, and exits with what that returns. Errors are those of launch_finish(), and name `what`.
 */
int launch_through(struct launcher *launcher, char *const *argv, const char *what,
		   int (*run)(const void *context), const void *context, struct error *err);
