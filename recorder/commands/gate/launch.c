#include "recorder/commands/gate/launch.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/units.h"
#include "recorder/commands/gate/session.h"
#include "recorder/host/exit_status.h"

#define CALLER_STACK KIB /* more than command_fork() needs */
#define SURVIVOR_POLL_MS 20
#define PERSONALITY_QUERY 0xffffffff

/* What the child had used before its exec, which wait4 would charge to the command. */
struct before_exec {
	struct rusage usage;
	uint64_t ready_at;
};

/* A personality takes effect at an exec, so lrec sets its own for the children to inherit. */
static void settle_aslr(struct launcher *launcher)
{
	int current = personality(PERSONALITY_QUERY);
	int64_t mode = 1;

	launcher->aslr_off = current >= 0 && (current & ADDR_NO_RANDOMIZE);
	if (!launcher->aslr_off && !launcher->options->aslr) {
		launcher->aslr_off =
			current >= 0 && personality((unsigned)current | ADDR_NO_RANDOMIZE) >= 0;
		launcher->aslr_refusal = launcher->aslr_off ? 0 : errno;
	}
	if (!launcher->aslr_off &&
	    !file_read_number(&mode, "/proc/sys/kernel/randomize_va_space") && !mode) {
		launcher->aslr_off = true;
		launcher->aslr_refusal = 0;
	}
}

static int open_once(struct launcher *launcher, struct error *err)
{
	const struct gate_options *options = launcher->options;
	void *shared = mmap(NULL, sizeof(struct before_exec), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (shared == MAP_FAILED)
		return error_no_memory(err);
	launcher->before_exec = shared;
	settle_aslr(launcher);
	TRY(signals_take(&launcher->signals, err));
	signals_allow_death(&launcher->signals, true);
	TRY(streams_open(&launcher->streams, options->show_output, options->timeout, err));
	signals_allow_death(&launcher->signals, false);
	return 0;
}

void launcher_done(struct launcher *launcher)
{
	markers_done(&launcher->markers);
	environment_done(&launcher->environment);
	fd_close(&launcher->directory);
	if (launcher->signals.fd >= 0)
		signals_allow_death(&launcher->signals, true);
	signals_done(&launcher->signals);
	streams_done(&launcher->streams);
	if (launcher->before_exec)
		munmap(TAKE(launcher->before_exec), sizeof(struct before_exec));
}

int launcher_check(const struct launcher *launcher, struct error *err)
{
	if (!launcher->interruption)
		return 0;
	return error_plain(err, EINTR, "interrupted by a signal (%s)",
			   strsignal(launcher->interruption));
}

static void enter_session(const struct launcher *launcher, bool with_input)
{
	setsid();
	/* CI cancels a job by its process group, which the child has just left. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	streams_install(&launcher->streams, with_input);
	environ = launcher->environment.items;
	if (launcher->directory >= 0 && fchdir(launcher->directory) < 0)
		_exit(EXIT_NOT_EXECUTABLE);
}

static void prepare_helper(void *context)
{
	enter_session(context, false);
}

/* The caller's frame may reach into a page that the child has not written to since the fork. */
__attribute__((no_sanitize("address", "thread"))) static void touch_callers_stack(void)
{
	volatile char *above = (char *)__builtin_frame_address(0) + CALLER_STACK;

	*above = *above;
}

/* How many faults the way to the exec takes depends on where ASLR put lrec itself, so it would
 * shift all the runs of one gate alike and look like a real change. After the rehearsal, nothing
 * faults between this and the exec. */
static void prepare_measured(void *context)
{
	const struct launcher *launcher = context;

	enter_session(launcher, true);
	touch_callers_stack();
	command_rehearse(&launcher->signals);
	launcher->before_exec->ready_at = clock_ns(CLOCK_MONOTONIC);
	getrusage(RUSAGE_SELF, &launcher->before_exec->usage);
}

/* A child that lrec is waiting for. */
struct run_wait {
	struct launcher *launcher;
	struct command *command;
	const char *what;
	const struct expected_statuses *expected; /* or NULL */
	const struct run_watch *watch;            /* or NULL */
	struct error failure;                     /* the watch's first, if its code is set */
};

static void tend(struct run_wait *wait)
{
	const struct run_watch *watch = wait->watch;
	struct error why;

	if (watch && watch->tend(watch->context, wait->command, &why) < 0 && !wait->failure.code)
		wait->failure = why;
}

static bool reap(const struct run_wait *wait)
{
	return wait->watch && wait->watch->reaps ? wait->command->ended
						 : command_reap(wait->command);
}

/* Waits for anything, at most `ms` (-1 is for ever). Returns whether a signal asks lrec to stop. */
static bool is_interrupted(struct run_wait *wait, int ms)
{
	struct launcher *launcher = wait->launcher;
	struct pollfd sources[] = { { launcher->signals.fd, POLLIN },
				    { wait->watch ? wait->watch->fd : -1, POLLIN } };

	poll(sources, ARRAY_SIZE(sources), ms);
	for (int number; (number = signals_next(&launcher->signals));) {
		if (number != SIGCHLD && number != SIGUSR2) {
			launcher->interruption = number;
			return true;
		}
	}
	tend(wait);
	return false;
}

/* Waits until the command ends, `limit` ns pass (0 is for ever), or there is a reason to stop. */
static void await(struct run_wait *wait, uint64_t limit)
{
	uint64_t start = clock_ns(CLOCK_MONOTONIC);

	for (uint64_t spent = 0; !limit || spent < limit;
	     spent = clock_ns(CLOCK_MONOTONIC) - start) {
		uint64_t left_ms = MIN((limit - spent) / NS_PER_MS + 1, (uint64_t)INT32_MAX);

		if (is_interrupted(wait, limit ? (int)left_ms : -1) || reap(wait) ||
		    wait->failure.code)
			return;
	}
}

static int why_stopped(const struct run_wait *wait, struct error *err)
{
	TRY(launcher_check(wait->launcher, err));
	if (!wait->failure.code)
		return error_plain(err, ETIMEDOUT, "%s ran past the --timeout of %s", wait->what,
				   format_duration(wait->launcher->options->timeout).text);
	*err = wait->failure;
	return -err->code;
}

/* Ends all that a run started, and names what is left after the grace, or after another signal.
 * Only the command is lrec's child, so nothing reports the end of the others. */
static int stop(struct run_wait *wait, struct error *err)
{
	AUTO(buf_done) struct buf survivors = { 0 };
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + COMMAND_GRACE;
	pid_t leader = wait->command->pid;
	int rc = why_stopped(wait, err);

	session_signal(leader, SIGTERM);
	session_signal(leader, SIGCONT);
	while (session_list(leader, &survivors) && clock_ns(CLOCK_MONOTONIC) < deadline)
		if (is_interrupted(wait, SURVIVOR_POLL_MS))
			break;
	if (session_list(leader, &survivors))
		error_hint(err, "still running after SIGTERM: %s", buf_text(&survivors));
	reap(wait);
	return rc;
}

static int check_status(const struct run_wait *wait, struct error *err)
{
	const char *expected = wait->expected ? wait->expected->text : NULL;
	int status = wait->command->status, code = WEXITSTATUS(status);

	if (WIFSIGNALED(status))
		return error_plain(err, ECHILD, "%s was killed by signal %d (%s)", wait->what,
				   WTERMSIG(status), strsignal(WTERMSIG(status)));
	if (expected ? wait->expected->has[code] : !code)
		return 0;
	return error_plain(err, ECHILD, "%s exited with status %d%s%s", wait->what, code,
			   expected ? ", and --expect-status is " : "", expected ?: "");
}

static int wait_for_end(struct run_wait *wait, struct error *err)
{
	await(wait, wait->launcher->options->timeout);
	if (!wait->command->ended)
		return stop(wait, err);
	tend(wait);
	if (wait->failure.code)
		return why_stopped(wait, err);

	int rc = check_status(wait, err);

	if (rc < 0)
		streams_quote_log(&wait->launcher->streams, err);
	return rc;
}

/* Makes ready what the next child is to start with. */
static int set_scene(struct launcher *launcher, enum side side, enum pinning pinning,
		     struct error *err)
{
	const struct gate_options *options = launcher->options;
	const char *directory = options->commands[side].directory;

	fd_close(&launcher->directory);
	if (directory &&
	    ((launcher->directory = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	     access(directory, X_OK) < 0))
		return error_set(err, errno, "cannot enter the folder %s", directory);
	TRY(streams_rewind(&launcher->streams, err));
	return environment_make(&launcher->environment, options, side, pinning,
				options->markers ? &launcher->markers : NULL, err);
}

static int run_helper(struct launcher *launcher, enum side side, const char *script,
		      const char *what, struct error *err)
{
	AUTO(command_done) struct command command = COMMAND_INIT;
	const char *argv[] = { "/bin/sh", "-c", script, NULL };

	if (!script)
		return 0;
	TRY(set_scene(launcher, side, PIN_NOTHING, err));
	TRY(command_fork(&command, (char *const *)argv, &launcher->signals, prepare_helper,
			 launcher, err));
	TRY(command_start(&command, err));
	return wait_for_end(&(struct run_wait){ launcher, &command, what }, err);
}

int launcher_begin(struct launcher *launcher, const struct gate_options *options, bool pinned,
		   struct error *err)
{
	const struct gate_command *now = &options->commands[SIDE_NOW];
	const struct gate_command *base = &options->commands[SIDE_BASE];

	launcher->options = options;
	launcher->pinning = pinned ? PIN_BEHAVIOUR : options->aslr ? PIN_NOTHING : PIN_STACK;
	if (!launcher->before_exec && !launcher->failure.code)
		open_once(launcher, &launcher->failure);
	if (launcher->failure.code) {
		*err = launcher->failure;
		return -err->code;
	}
	if (options->markers && !launcher->markers.folder.path)
		TRY(markers_open(&launcher->markers, err));
	if (base->argv && base->directory != now->directory &&
	    run_helper(launcher, SIDE_BASE, options->setup, "the --setup command", err) < 0)
		return error_prefix(err, "--versus");
	return run_helper(launcher, SIDE_NOW, options->setup, "the --setup command", err);
}

static int steady_conditions(struct launcher *launcher, enum side side, enum pinning pinning,
			     struct error *err)
{
	TRY(run_helper(launcher, side, launcher->options->prepare, "the --prepare command", err));
	return set_scene(launcher, side, pinning, err);
}

int launch_through(struct launcher *launcher, enum side side, const char *what,
		   int (*run)(const void *context), const void *context, struct error *err)
{
	TRY(steady_conditions(launcher, side, launcher->pinning, err));

	struct command child = { what, fork(), .channel = -1, .started = true };

	if (child.pid < 0)
		return error_set(err, errno, "cannot fork for %s", what);
	if (child.pid == 0) {
		enter_session(launcher, true);
		signals_restore(&launcher->signals);
		_exit(run(context));
	}
	return wait_for_end(
		&(struct run_wait){ launcher, &child, what, &launcher->options->expected }, err);
}

int launch_hold(struct launcher *launcher, enum side side, char *const *valgrind,
		struct command *ret, struct error *err)
{
	TRY(steady_conditions(launcher, side, valgrind ? PIN_INSTRUCTIONS : launcher->pinning,
			      err));
	/* The command's peak RSS starts from what the fork copies, such as a parsed baseline. */
	malloc_trim(0);
	return command_fork(ret, valgrind ?: launcher->options->commands[side].argv,
			    &launcher->signals, prepare_measured, launcher, err);
}

static int64_t cpu_ns(const struct rusage *usage)
{
	return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * (int64_t)NS_PER_SEC +
	       (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000;
}

static uint64_t since(int64_t before, int64_t after)
{
	return (uint64_t)MAX(after - before, 0);
}

int launch_finish(struct launcher *launcher, struct command *command, const struct run_watch *watch,
		  struct run_usage *ret, struct error *err)
{
	const struct rusage *before = &launcher->before_exec->usage, *after = &command->usage;
	uint64_t released_at = clock_ns(CLOCK_MONOTONIC);
	uint64_t *values = ret->values;

	TRY(command_start(command, err));
	TRY(wait_for_end(&(struct run_wait){ launcher, command, command->name,
					     &launcher->options->expected, watch },
			 err));
	values[USAGE_WALL_TIME] =
		clock_ns(CLOCK_MONOTONIC) - MAX(released_at, launcher->before_exec->ready_at);
	values[USAGE_CPU_TIME] = since(cpu_ns(before), cpu_ns(after));
	values[USAGE_PEAK_RSS] = (uint64_t)after->ru_maxrss * KIB;
	values[USAGE_MINOR_FAULTS] = since(before->ru_minflt, after->ru_minflt);
	values[USAGE_MAJOR_FAULTS] = since(before->ru_majflt, after->ru_majflt);
	values[USAGE_FAULTS] = values[USAGE_MINOR_FAULTS] + values[USAGE_MAJOR_FAULTS];
	values[USAGE_SWITCHES] =
		since(before->ru_nvcsw + before->ru_nivcsw, after->ru_nvcsw + after->ru_nivcsw);
	ret->rss_floor = (uint64_t)before->ru_maxrss * KIB;
	ret->outlived = kill(-command->pid, 0) == 0;
	return 0;
}
