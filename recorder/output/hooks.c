#include "recorder/output/hooks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "common/buf.h"
#include "common/hashmap.h"
#include "common/notice.h"
#include "common/units.h"
#include "recorder/host/exit_status.h"
#include "recorder/host/privilege.h"
#include "recorder/output/hook_script.h"

#define FIRST_PAUSE NS_PER_SEC
#define LONGEST_PAUSE (60 * NS_PER_SEC)
#define KILL_AFTER (2 * NS_PER_SEC) /* from SIGTERM */
#define LAST_TRIES 3

static void start_next(struct hooks *hooks);

/* 0 stops it. */
static void set_timer(const struct hooks *hooks, uint64_t ns)
{
	struct itimerspec when = { .it_value = { (time_t)(ns / NS_PER_SEC),
						 (long)(ns % NS_PER_SEC) } };

	if (hooks->timeout_ns)
		timerfd_settime(hooks->timer_fd, 0, &when, NULL);
}

static void on_timer(void *context, int fd, unsigned events UNUSED)
{
	struct hooks *hooks = context;
	uint64_t expired;

	if (read(fd, &expired, sizeof(expired)) < 0)
		return;
	if (!hooks->pid) {
		hooks->pausing = false;
		start_next(hooks);
		return;
	}
	kill(-hooks->pid, hooks->timed_out ? SIGKILL : SIGTERM);
	if (!hooks->timed_out)
		set_timer(hooks, KILL_AFTER);
	hooks->timed_out = true;
}

int hooks_open(struct hooks *hooks, const struct output_options *options,
	       const struct signals *signals, struct loop *loop, struct error *err)
{
	const char *command = options->ship ?: options->hook;

	*hooks = (struct hooks){ .signals = signals, .loop = loop };
	if (!command)
		return 0;
	if (!hook_script(command, &hooks->script))
		notice("%s: lrec cannot tell where this command takes the segment's path, so it "
		       "runs as it is; write \"$1\" where the path belongs",
		       options->ship ? "--ship" : "--on-segment");
	if (hooks->script.failed)
		return error_no_memory(err);
	if (options->ship) {
		hooks->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
		if (hooks->timer_fd < 0)
			return error_set(err, errno, "cannot make a timer for --ship");
		hooks->timeout_ns = options->ship_timeout_ns;
		hooks->counts.retries = true;
		TRY(loop_watch(loop, hooks->timer_fd, on_timer, hooks, err));
	}
	TRY(worker_new("lrec-hook", &hooks->worker, err));
	return loop_watch_worker(loop, hooks->worker, err);
}

void hooks_listen(struct hooks *hooks, hook_ended_fn *ended, void *context)
{
	hooks->ended = ended;
	hooks->context = context;
}

/* The path is only ever an argument of the shell, never part of its text. */
static pid_t spawn(const struct hooks *hooks)
{
	AUTO(buf_done) struct buf argument = { 0 };

	buf_printf(&argument, "%s%s", *hooks->running_path == '-' ? "./" : "", hooks->running_path);
	if (argument.failed)
		return -ENOMEM;

	pid_t pid = fork();

	if (pid > 0)
		setpgid(pid, pid); /* whichever of the two runs first */
	if (pid)
		return pid < 0 ? -errno : pid;

	int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	dup2(nothing, STDIN_FILENO);
	/* In a group of its own, an upload outlives the Ctrl-C that ends the recording. */
	setpgid(0, 0);
	signals_restore(hooks->signals);
	/* A container's lrec is root, and what talks to the network should not have its powers. */
	(hooks->timeout_ns ? privilege_shed_roots : privilege_shed)();
	execl("/bin/sh", "sh", "-c", hooks->script.data, "lrec-hook", argument.data, NULL);
	_exit(EXIT_NOT_FOUND);
}

static void run_spawn(struct job *job)
{
	struct hooks *hooks = CONTAINER_OF(job, struct hooks, job);

	hooks->spawned = spawn(hooks);
}

static char *take_waiting(struct hooks *hooks, size_t index)
{
	char *path = hooks->waiting[index];

	memmove(&hooks->waiting[index], &hooks->waiting[index + 1],
		(--hooks->waiting_count - index) * sizeof(path));
	return path;
}

static void finish_spawn(struct job *job);

static void start_next(struct hooks *hooks)
{
	if (hooks->running_path || !hooks->waiting_count || hooks->pausing || hooks->closed)
		return;
	hooks->running_path = take_waiting(hooks, 0);
	hooks->started_ns = clock_ns(CLOCK_MONOTONIC);
	hooks->called_slow = hooks->timed_out = false;
	hooks->job = (struct job){ run_spawn, finish_spawn };
	worker_submit(hooks->worker, &hooks->job);
}

/* Doubles with each failure. Part of it is left to chance, or a fleet whose store comes back would
 * all return at once. */
static void pause_after_failure(struct hooks *hooks)
{
	uint64_t most = MIN(FIRST_PAUSE << MIN(hooks->failures - 1, 16), LONGEST_PAUSE);

	set_timer(hooks, most - hash_mix(clock_ns(CLOCK_MONOTONIC)) % (most / 2));
	hooks->pausing = true;
	hooks->closed |= hooks->winding_down && hooks->failures >= LAST_TRIES;
}

static void end_hook(struct hooks *hooks, bool succeeded)
{
	AUTO_FREE char *path = TAKE(hooks->running_path);

	hooks->pid = 0;
	++*(succeeded ? &hooks->counts.succeeded : &hooks->counts.failed);
	hooks->failures = succeeded ? 0 : hooks->failures + 1;
	set_timer(hooks, 0);
	if (succeeded)
		hooks->counts.last_success_ns = clock_ns(CLOCK_REALTIME);
	else if (hooks->timeout_ns)
		pause_after_failure(hooks);
	if (hooks->ended)
		hooks->ended(hooks->context, path, succeeded);
	start_next(hooks);
}

static void finish_spawn(struct job *job)
{
	struct hooks *hooks = CONTAINER_OF(job, struct hooks, job);

	if (hooks->spawned > 0) {
		hooks->pid = hooks->spawned;
		set_timer(hooks, hooks->timeout_ns);
		hooks_reap(hooks); /* its SIGCHLD may have come first */
		return;
	}
	notice("cannot start the hook for %s: %s", hooks->running_path, strerror(-hooks->spawned));
	end_hook(hooks, false);
}

void hooks_add(struct hooks *hooks, const char *path)
{
	if (!hooks->worker)
		return;
	hooks_reap(hooks);
	if (hooks->pid && !hooks->called_slow) {
		notice("the hook for %s (pid %d) is still running after %s; later segments wait "
		       "for it",
		       hooks->running_path, hooks->pid,
		       format_duration(clock_ns(CLOCK_MONOTONIC) - hooks->started_ns).text);
		hooks->called_slow = true;
	}
	if (hooks->waiting_count == HOOKS_WAITING_MAX) {
		AUTO_FREE char *oldest = take_waiting(hooks, 0);

		notice("%d segments are waiting for their hook, so %s goes without",
		       HOOKS_WAITING_MAX, oldest);
		hooks->counts.skipped++;
	}
	hooks->waiting[hooks->waiting_count] = strdup(path);
	if (hooks->waiting[hooks->waiting_count]) {
		hooks->waiting_count++;
	} else {
		notice("out of memory, so %s goes without its hook", path);
		hooks->counts.skipped++;
	}
	start_next(hooks);
}

const char *hooks_forget(struct hooks *hooks, const char *path)
{
	for (size_t i = 0; i < hooks->waiting_count; i++) {
		if (strcmp(hooks->waiting[i], path) == 0) {
			free(take_waiting(hooks, i));
			return "ran";
		}
	}
	return hooks->running_path && strcmp(hooks->running_path, path) == 0 ? "had finished"
									     : NULL;
}

void hooks_reap(struct hooks *hooks)
{
	const char *what = hooks->timeout_ns ? "shipping" : "the hook for";
	siginfo_t end = { 0 };

	if (!hooks->pid || waitid(P_PID, (id_t)hooks->pid, &end, WEXITED | WNOHANG | WNOWAIT) < 0 ||
	    !end.si_pid)
		return;
	/* The shell may end before its programs. Until it is reaped, the group is surely its own.
	 */
	if (hooks->timed_out)
		kill(-hooks->pid, SIGKILL);
	waitpid(hooks->pid, NULL, 0);
	/* A command that is told to stop may well exit with 0. */
	if (hooks->timed_out)
		notice("%s %s timed out after %s (--ship-timeout)", what, hooks->running_path,
		       format_duration(hooks->timeout_ns).text);
	else if (end.si_code != CLD_EXITED)
		notice("%s %s failed: %s", what, hooks->running_path, strsignal(end.si_status));
	else if (end.si_status)
		notice("%s %s failed with status %d", what, hooks->running_path, end.si_status);
	hooks->counts.timed_out += hooks->timed_out;
	end_hook(hooks, !hooks->timed_out && end.si_code == CLD_EXITED && !end.si_status);
}

void hooks_wind_down(struct hooks *hooks)
{
	hooks->winding_down = true;
	hooks->failures = 0;
	if (hooks->pausing)
		set_timer(hooks, 0);
	hooks->pausing = false;
	start_next(hooks);
}

bool hooks_close(struct hooks *hooks)
{
	hooks->closed = true;
	return hooks->running_path && hooks->timeout_ns;
}

/* What --ship has not shipped is not skipped: it waits on the disk for the next lrec. */
void hooks_abandon(struct hooks *hooks)
{
	hooks->closed = true;
	if (hooks->worker)
		worker_wait(hooks->worker, -1);
	if (hooks->pid && hooks->timeout_ns) {
		notice("shipping %s has not finished; ending it", hooks->running_path);
		kill(-hooks->pid, SIGKILL);
	} else if (hooks->pid) {
		notice("the hook for %s is still running as pid %d; leaving it",
		       hooks->running_path, hooks->pid);
	}
	hooks->pid = 0;
	free(TAKE(hooks->running_path));
	while (hooks->waiting_count) {
		AUTO_FREE char *path = take_waiting(hooks, 0);

		if (hooks->timeout_ns)
			continue;
		notice("the hook for %s was not run", path);
		hooks->counts.skipped++;
	}
}

void hooks_done(struct hooks *hooks)
{
	hooks_abandon(hooks);
	if (hooks->worker)
		loop_unwatch(hooks->loop, worker_fd(hooks->worker));
	if (hooks->timeout_ns) {
		loop_unwatch(hooks->loop, hooks->timer_fd);
		close(hooks->timer_fd);
	}
	worker_free(hooks->worker);
	buf_done(&hooks->script);
}
