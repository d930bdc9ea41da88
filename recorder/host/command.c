#include "recorder/host/command.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "recorder/host/exit_status.h"
#include "recorder/host/privilege.h"

#define EXEC_STACK (16 * KIB) /* more than execvp() needs */

/* Returns whether the child may go on. */
static bool hold(int channel)
{
	char go;

	/* The name that readers know for a command before its exec. */
	prctl(PR_SET_NAME, "perf-exec");
	return TEMP_FAILURE_RETRY(read(channel, &go, 1)) == 1;
}

static void try_exec(char *const *argv, const struct signals *signals)
{
	signals_restore(signals);
	privilege_shed();
	execvp(argv[0], argv);
}

void command_rehearse(const struct signals *signals)
{
	char stack[EXEC_STACK], directory[] = ".";

	explicit_bzero(stack, sizeof(stack));
	/* The rest of the child's code lies between these two. */
	(void)*(const volatile char *)command_fork;
	(void)*(const volatile char *)command_start;
	hold(-1);
	try_exec((char *[]){ directory, NULL }, signals);
}

_Noreturn static void run_child(int channel, char *const *argv, const struct signals *signals)
{
	if (!hold(channel))
		_exit(EXIT_FAILED);
	try_exec(argv, signals);

	int cause = errno;

	send(channel, &cause, sizeof(cause), MSG_NOSIGNAL);
	_exit(cause == ENOENT || cause == ENOTDIR ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

int command_fork(struct command *command, char *const *argv, const struct signals *signals,
		 command_prepare_fn *prepare, void *context, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_set(err, errno, "cannot make a channel to the command");

	AUTO_CLOSE int own_end = ends[0];
	AUTO_CLOSE int childs_end = ends[1];
	pid_t pid = fork();

	if (pid < 0)
		return error_set(err, errno, "cannot fork for %s", argv[0]);
	if (pid == 0) {
		fd_close(&own_end);
		if (prepare)
			prepare(context);
		run_child(childs_end, argv, signals);
	}
	*command = (struct command){ .name = argv[0], .pid = pid, .channel = fd_take(&own_end) };
	return 0;
}

static bool collect(struct command *command, int flags)
{
	if (command->pid && !command->ended)
		command->ended = TEMP_FAILURE_RETRY(wait4(command->pid, &command->status, flags,
							  &command->usage)) == command->pid;
	return command->ended;
}

int command_start(struct command *command, struct error *err)
{
	AUTO_CLOSE int channel = fd_take(&command->channel);
	int cause;

	if (send(channel, "", 1, MSG_NOSIGNAL) != 1) {
		collect(command, 0);
		return error_plain(err, ECHILD, "%s was killed before it could start",
				   command->name);
	}
	/* A successful exec closes the other end. */
	command->started =
		TEMP_FAILURE_RETRY(read(channel, &cause, sizeof(cause))) != sizeof(cause);
	if (command->started)
		return 0;
	collect(command, 0);
	if (cause == ENOENT && !strchr(command->name, '/'))
		return error_plain(err, cause, "cannot run %s: command not found", command->name);

	int rc = error_set(err, cause, "cannot run %s", command->name);

	if (cause == ENOENT && access(command->name, F_OK) == 0)
		error_hint(err, "the file is there, so its interpreter is what is missing");
	return rc;
}

bool command_reap(struct command *command)
{
	return collect(command, WNOHANG);
}

void command_terminate(const struct command *command)
{
	if (command_is_running(command))
		kill(command->pid, SIGTERM);
}

int command_exit_status(const struct command *command)
{
	return WIFSIGNALED(command->status) ? 128 + WTERMSIG(command->status)
					    : WEXITSTATUS(command->status);
}

void command_done(struct command *command)
{
	if (command->channel < 0)
		return;
	/* A shutdown reaches the child even if another child holds a copy of this end. */
	shutdown(command->channel, SHUT_RDWR);
	fd_close(&command->channel);
	collect(command, 0);
}
