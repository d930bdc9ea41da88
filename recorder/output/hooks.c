#include "recorder/output/hooks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "common/buf.h"
#include "common/notice.h"
#include "common/units.h"
#include "recorder/host/exit_status.h"
#include "recorder/host/privilege.h"

static bool uses_its_argument(const char *command)
{
	static const char *const forms[] = { "$1", "${1", "$@", "${@", "$*", "${*" };

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
		if (strstr(command, forms[i]))
			return true;
	return false;
}

/* The path is only ever an argument of the shell, never part of its text. */
static pid_t spawn(const struct hooks *hooks, const char *path)
{
	AUTO(buf_done) struct buf script = { 0 };
	AUTO(buf_done) struct buf argument = { 0 };
	size_t length = strlen(hooks->command);

	while (length && strchr(" \t\n", hooks->command[length - 1]))
		length--;
	buf_printf(&script, "%.*s%s", (int)length, hooks->command,
		   uses_its_argument(hooks->command) ? "" : " \"$1\"");
	buf_printf(&argument, "%s%s", *path == '-' ? "./" : "", path);
	if (script.failed || argument.failed)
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
	execl("/bin/sh", "sh", "-c", script.data, "lrec-hook", argument.data, NULL);
	_exit(EXIT_NOT_FOUND);
}

static char *take_waiting(struct hooks *hooks, size_t index)
{
	char *path = hooks->waiting[index];

	memmove(&hooks->waiting[index], &hooks->waiting[index + 1],
		(--hooks->waiting_count - index) * sizeof(path));
	return path;
}

static void start_next(struct hooks *hooks)
{
	while (!hooks->pid && hooks->waiting_count) {
		AUTO_FREE char *path = take_waiting(hooks, 0);
		pid_t pid = spawn(hooks, path);

		if (pid < 0) {
			notice("cannot start the hook for %s: %s", path, strerror(-pid));
			hooks->counts.failed++;
			continue;
		}
		hooks->pid = pid;
		hooks->running_path = TAKE(path);
		hooks->started_ns = clock_ns(CLOCK_MONOTONIC);
		hooks->called_slow = false;
	}
}

void hooks_add(struct hooks *hooks, const char *path)
{
	if (!hooks->command)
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
	if (hooks->pid && strcmp(hooks->running_path, path) == 0) {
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
