/* recorder/commands/gate/launch.h: one run of a command under steady conditions, and what wait4
 * says of it. Each run is a session of its own, so that a signal can reach all that it started. */
#pragma once
#include "recorder/commands/gate/environment.h"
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

/* Something that must be seen to while a run lasts. */
struct run_watch {
	int fd; /* wakes it, as does any signal; or -1 */
	int (*tend)(void *context, struct command *command, struct error *err);
	void *context;
	bool reaps; /* it collects the command's status itself, as a tracer must */
};

struct launcher {
	/* For the whole gate. */
	struct signals signals;
	struct streams streams;
	struct before_exec *before_exec; /* shared with the child */
	struct error failure;            /* why no run can start, if its code is set */
	bool aslr_off;
	int aslr_refusal; /* the errno, if it could not be turned off */
	int interruption; /* the signal that ended the gate, or 0 */

	/* For one benchmark. */
	const struct gate_options *options;
	enum pinning pinning; /* of its native runs */
	struct markers markers;

	/* For one run. */
	struct environment environment;
	int directory;
};

#define LAUNCHER_INIT                                                                      \
	{                                                                                  \
		.signals = SIGNALS_INIT, .streams = STREAMS_INIT, .markers = MARKERS_INIT, \
		.directory = -1                                                            \
	}

/* Begins a benchmark, and runs its --setup. The first also takes the signals and standard input.
 * `pinned` is for one that counts under Valgrind, so that all its runs do the same work. */
int launcher_begin(struct launcher *launcher, const struct gate_options *options, bool pinned,
		   struct error *err);

/* Signals end lrec at once from here on. */
void launcher_done(struct launcher *launcher);

/* Fails if a signal has ended the gate. */
int launcher_check(const struct launcher *launcher, struct error *err);

/* Runs --prepare, then forks that side's command and holds it, so that counters can be opened on
 * it. `valgrind` is NULL, or the words to run in its place. */
int launch_hold(struct launcher *launcher, enum side side, char *const *valgrind,
		struct command *ret, struct error *err);

/* Lets it go and waits for it. A status that is not expected, a timeout and a signal to lrec are
 * errors. `watch` may be NULL. */
int launch_finish(struct launcher *launcher, struct command *command, const struct run_watch *watch,
		  struct run_usage *ret, struct error *err);

/* One unmeasured run under the same conditions, in which a child of lrec's calls `run` to start the
 * command, and exits with what that returns. Errors are those of launch_finish(), and name `what`.
 */
int launch_through(struct launcher *launcher, enum side side, const char *what,
		   int (*run)(const void *context), const void *context, struct error *err);
