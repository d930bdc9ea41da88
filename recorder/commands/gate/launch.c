#include "recorder/commands/gate/launch.h"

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

#define PADDING_NAME "LREC_GATE_PADDING"
#define PADDING_STEP (16 * KIB)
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

int launcher_open(struct launcher *launcher, const struct gate_options *options, struct error *err)
{
	void *shared = mmap(NULL, sizeof(struct before_exec), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (shared == MAP_FAILED)
		return error_no_memory(err);
	launcher->before_exec = shared;
	launcher->options = options;
	settle_aslr(launcher);
	TRY(signals_take(&launcher->signals, err));
	signals_allow_death(&launcher->signals, true);
	TRY(streams_open(&launcher->streams, options->show_output, options->timeout, err));
	signals_allow_death(&launcher->signals, false);
	return 0;
}

void launcher_done(struct launcher *launcher)
{
	if (launcher->signals.fd >= 0)
		signals_allow_death(&launcher->signals, true);
	signals_done(&launcher->signals);
	streams_done(&launcher->streams);
	if (launcher->before_exec)
		munmap(TAKE(launcher->before_exec), sizeof(struct before_exec));
}

static size_t stack_bytes(char *const *words)
{
	size_t bytes = 0;

	for (; *words; words++)
		bytes += strlen(*words) + 1 + sizeof(*words);
	return bytes;
}

/* The arguments and the environment decide where the stack starts, and so how many pages it
 * touches. CI's variables change length with every job; padding them keeps the start in place. */
static int pad_environment(char *const *argv, struct error *err)
{
	size_t step = MAX((size_t)PADDING_STEP, (size_t)sysconf(_SC_PAGESIZE));

	if (setenv(PADDING_NAME, "", 1) < 0)
		return error_no_memory(err);

	size_t used = stack_bytes(argv) + stack_bytes(environ);
	size_t length = align_up(used, step) - used;
	AUTO_FREE char *padding = calloc(length + 1, 1);

	if (!padding || setenv(PADDING_NAME, memset(padding, 'x', length), 1) < 0)
		return error_no_memory(err);
	return 0;
}

static void enter_session(const struct launcher *launcher, bool with_input)
{
	setsid();
	/* CI cancels a job by its process group, which the child has just left. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	streams_install(&launcher->streams, with_input);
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

/* Waits for any signal, at most `ms` (-1 is for ever). Returns whether one asks lrec to stop. */
static bool is_interrupted(struct launcher *launcher, int ms)
{
	poll(&(struct pollfd){ launcher->signals.fd, POLLIN }, 1, ms);
	for (int number; (number = signals_next(&launcher->signals));) {
		if (number != SIGCHLD && number != SIGUSR2) {
			launcher->interruption = number;
			return true;
		}
	}
	return false;
}

/* Waits until the command ends, `limit` ns pass (0 is for ever), or a signal asks lrec to stop. */
static void await(struct launcher *launcher, struct command *command, uint64_t limit)
{
	uint64_t start = clock_ns(CLOCK_MONOTONIC);

	for (uint64_t spent = 0; !limit || spent < limit;
	     spent = clock_ns(CLOCK_MONOTONIC) - start) {
		uint64_t left_ms = MIN((limit - spent) / NS_PER_MS + 1, (uint64_t)INT32_MAX);

		if (is_interrupted(launcher, limit ? (int)left_ms : -1) || command_reap(command))
			return;
	}
}

/* Ends all that a run started, and names what is left after the grace, or after another signal.
 * Only the command is lrec's child, so nothing reports the end of the others. */
static int stop(struct launcher *launcher, struct command *command, const char *what,
		struct error *err)
{
	AUTO(buf_done) struct buf survivors = { 0 };
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + COMMAND_GRACE;
	int rc = launcher->interruption
			 ? error_plain(err, EINTR, "interrupted by a signal (%s)",
				       strsignal(launcher->interruption))
			 : error_plain(err, ETIMEDOUT, "%s ran past the --timeout of %s", what,
				       format_duration(launcher->options->timeout).text);

	session_signal(command->pid, SIGTERM);
	session_signal(command->pid, SIGCONT);
	while (session_list(command->pid, &survivors) && clock_ns(CLOCK_MONOTONIC) < deadline)
		if (is_interrupted(launcher, SURVIVOR_POLL_MS))
			break;
	if (session_list(command->pid, &survivors))
		error_hint(err, "still running after SIGTERM: %s", buf_text(&survivors));
	command_reap(command);
	return rc;
}

static int wait_for_end(struct launcher *launcher, struct command *command, const char *what,
			struct error *err)
{
	int rc;

	await(launcher, command, launcher->options->timeout);
	if (!command->ended)
		return stop(launcher, command, what, err);
	if (WIFSIGNALED(command->status))
		rc = error_plain(err, ECHILD, "%s was killed by signal %d (%s)", what,
				 WTERMSIG(command->status), strsignal(WTERMSIG(command->status)));
	else if (WEXITSTATUS(command->status))
		rc = error_plain(err, ECHILD, "%s exited with status %d", what,
				 WEXITSTATUS(command->status));
	else
		return 0;
	streams_quote_log(&launcher->streams, err);
	return rc;
}

static int run_to_end(struct launcher *launcher, struct command *command, const char *what,
		      struct error *err)
{
	TRY(command_start(command, err));
	return wait_for_end(launcher, command, what, err);
}

static int run_prepare(struct launcher *launcher, struct error *err)
{
	AUTO(command_done) struct command command = COMMAND_INIT;
	const char *argv[] = { "/bin/sh", "-c", launcher->options->prepare, NULL };

	TRY(streams_rewind(&launcher->streams, err));
	TRY(command_fork(&command, (char *const *)argv, &launcher->signals, prepare_helper,
			 launcher, err));
	return run_to_end(launcher, &command, "the --prepare command", err);
}

static int steady_conditions(struct launcher *launcher, char *const *argv, struct error *err)
{
	if (launcher->options->prepare)
		TRY(run_prepare(launcher, err));
	TRY(streams_rewind(&launcher->streams, err));
	return launcher->options->aslr ? 0 : pad_environment(argv, err);
}

int launch_through(struct launcher *launcher, char *const *argv, const char *what,
		   int (*run)(const void *context), const void *context, struct error *err)
{
	TRY(steady_conditions(launcher, argv, err));

	struct command child = { what, fork(), .channel = -1, .started = true };

	if (child.pid < 0)
		return error_set(err, errno, "cannot fork for %s", what);
	if (child.pid == 0) {
		enter_session(launcher, true);
		signals_restore(&launcher->signals);
		_exit(run(context));
	}
	return wait_for_end(launcher, &child, what, err);
}

int launch_hold(struct launcher *launcher, char *const *argv, struct command *ret,
		struct error *err)
{
	TRY(steady_conditions(launcher, argv, err));
	/* The command's peak RSS starts from what the fork copies, such as a parsed baseline. */
	malloc_trim(0);
	return command_fork(ret, argv, &launcher->signals, prepare_measured, launcher, err);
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

int launch_finish(struct launcher *launcher, struct command *command, struct run_usage *ret,
		  struct error *err)
{
	const struct rusage *before = &launcher->before_exec->usage, *after = &command->usage;
	uint64_t released_at = clock_ns(CLOCK_MONOTONIC);
	uint64_t *values = ret->values;

	TRY(run_to_end(launcher, command, command->name, err));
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
