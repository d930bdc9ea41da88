#include "recorder/output/hooks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "common/buf.h"
#include "common/notice.h"
#include "common/units.h"
#include "recorder/host/exit_status.h"
#include "recorder/host/privilege.h"
#include "recorder/output/hook_script.h"

int hooks_open(struct hooks *hooks, const char *command, const struct signals *signals,
	       struct loop *loop, struct error *err)
{
	*hooks = (struct hooks){ .signals = signals, .loop = loop };
	if (!command)
		return 0;
	if (!hook_script(command, &hooks->script))
		notice("--on-segment: lrec cannot tell where this command takes the segment's "
		       "path, "
		       "so it runs as it is; write \"$1\" where the path belongs");
	if (hooks->script.failed)
		return error_no_memory(err);
	TRY(worker_new("lrec-hook", &hooks->worker, err));
	return loop_watch_worker(loop, hooks->worker, err);
}

/* The path is only ever an argument of the shell, never part of its text. */
static pid_t spawn(const struct hooks *hooks)
{
	AUTO(buf_done) struct buf argument = { 0 };

	buf_printf(&argument, "%s%s", *hooks->running_path == '-' ? "./" : "", hooks->running_path);
	if (argument.failed)
		return -ENOMEM;

	pid_t pid = fork();

	if (pid)
		return pid < 0 ? -errno : pid;

	int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	dup2(nothing, STDIN_FILENO);
	/* In a group of its own, an upload outlives the Ctrl-C that ends the recording. */
	setpgid(0, 0);
	signals_restore(hooks->signals);
	privilege_shed();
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
	if (hooks->running_path || !hooks->waiting_count || hooks->abandoned)
		return;
	hooks->running_path = take_waiting(hooks, 0);
	hooks->started_ns = clock_ns(CLOCK_MONOTONIC);
	hooks->called_slow = false;
	hooks->job = (struct job){ run_spawn, finish_spawn };
	worker_submit(hooks->worker, &hooks->job);
}

static void finish_spawn(struct job *job)
{
	struct hooks *hooks = CONTAINER_OF(job, struct hooks, job);

	if (hooks->spawned > 0) {
		hooks->pid = hooks->spawned;
		hooks_reap(hooks); /* its SIGCHLD may have come first */
		return;
	}
	notice("cannot start the hook for %s: %s", hooks->running_path, strerror(-hooks->spawned));
	hooks->counts.failed++;
	free(TAKE(hooks->running_path));
	start_next(hooks);
}

void hooks_add(struct hooks *hooks, const char *path)
{
	if (!hooks->worker)
		return;
	hooks_reap(hooks);
	if (hooks->pid && !hooks->called_slow) {
		notice("the hook for %s (pid %d) is still running after %s; later segments wait "
		       "for "
		       "it",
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

void hooks_forget(struct hooks *hooks, const char *path)
{
	if (hooks->running_path && strcmp(hooks->running_path, path) == 0) {
		notice("%s was deleted before its hook had finished", path);
		hooks->counts.deleted_first++;
	}
	for (size_t i = 0; i < hooks->waiting_count; i++) {
		if (strcmp(hooks->waiting[i], path) == 0) {
			notice("%s was deleted before its hook ran", path);
			free(take_waiting(hooks, i));
			hooks->counts.deleted_first++;
			return;
		}
	}
}

void hooks_reap(struct hooks *hooks)
{
	int status;

	if (!hooks->pid || waitpid(hooks->pid, &status, WNOHANG) != hooks->pid)
		return;
	if (WIFSIGNALED(status))
		notice("the hook for %s failed: %s", hooks->running_path,
		       strsignal(WTERMSIG(status)));
	else if (status)
		notice("the hook for %s failed with status %d", hooks->running_path,
		       WEXITSTATUS(status));
	++*(status ? &hooks->counts.failed : &hooks->counts.succeeded);
	hooks->pid = 0;
	free(TAKE(hooks->running_path));
	start_next(hooks);
}

void hooks_abandon(struct hooks *hooks)
{
	hooks->abandoned = true;
	if (hooks->worker)
		worker_wait(hooks->worker, -1);
	if (hooks->pid)
		notice("the hook for %s is still running as pid %d; leaving it",
		       hooks->running_path, hooks->pid);
	hooks->pid = 0;
	free(TAKE(hooks->running_path));
	while (hooks->waiting_count) {
		AUTO_FREE char *path = take_waiting(hooks, 0);

		notice("the hook for %s was not run", path);
		hooks->counts.skipped++;
	}
}

void hooks_done(struct hooks *hooks)
{
	hooks_abandon(hooks);
	if (hooks->worker)
		loop_unwatch(hooks->loop, worker_fd(hooks->worker));
	worker_free(hooks->worker);
	buf_done(&hooks->script);
}
