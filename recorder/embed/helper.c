#include "recorder/embed/helper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/units.h"
#include "recorder/host/confine.h"
#include "recorder/symbols/elf_symbols.h"
#include "recorder/symbols/xz.h"

#define IMAGE_FD 0
#define DEBUG_FD 2

static const struct confinement limits = { .memory = GIB, .cpu_seconds = 4, .seconds = 30 };

void helper_main(void)
{
	struct helper_answer answer = { 0 };
	struct symbols table = { 0 };
	struct error ignored;

	prctl(PR_SET_NAME, HELPER_NAME);
	xz_load();
	answer.unconfined = confine(&limits);
	answer.error = answer.unconfined ? errno : -elf_symbols_parse(&table, IMAGE_FD, DEBUG_FD);
	if (!answer.error && (table.failed || shortage_check(&ignored) < 0))
		answer.error = table.failed ? ENOMEM : ignored.code;
	if (!answer.error) {
		answer.count = (uint32_t)table.count;
		answer.names_size = (uint32_t)table.names.size;
	}
	_exit(file_write(STDOUT_FILENO, &answer, sizeof(answer)) ||
	      file_write(STDOUT_FILENO, table.items, answer.count * sizeof(*table.items)) ||
	      file_write(STDOUT_FILENO, table.names.data, answer.names_size));
}

static int read_by(int fd, void *data, size_t size, uint64_t deadline)
{
	for (size_t done = 0; done < size;) {
		uint64_t now = clock_ns(CLOCK_MONOTONIC);

		if (now >= deadline ||
		    !poll(&(struct pollfd){ fd, POLLIN }, 1, (int)((deadline - now) / NS_PER_MS)))
			return -ETIMEDOUT;

		ssize_t got = read(fd, (char *)data + done, size - done);

		if (!got || (got < 0 && errno != EINTR && errno != EAGAIN))
			return got ? -errno : -EBADMSG;
		done += (size_t)MAX(got, 0);
	}
	return 0;
}

static bool is_sound(const struct symbols *table)
{
	if (table->names.size && table->names.data[table->names.size - 1])
		return false;
	for (size_t i = 0; i < table->count; i++)
		if (table->items[i].name >= table->names.size ||
		    (i && table->items[i].start <= table->items[i - 1].start))
			return false;
	return true;
}

int helper_take_answer(int fd, uint64_t deadline, uint64_t cap, struct helper_answer *answer,
		       struct symbols *table)
{
	TRY(read_by(fd, answer, sizeof(*answer), deadline));

	size_t items_size = answer->count * sizeof(*table->items);
	AUTO(symbols_done)
	struct symbols taken = { .count = answer->count,
				 .capacity = answer->count,
				 .sorted = answer->count };

	if (answer->error < 0 || answer->unconfined > CONFINE_FILTER)
		return -EBADMSG;
	if (items_size + answer->names_size > cap)
		return -EFBIG;
	/* Of the exact size, since the cap goes by that. */
	taken.items = calloc(1, items_size + 1);
	taken.names = (struct buf){ calloc(1, answer->names_size + UINT64_C(1)), answer->names_size,
				    answer->names_size };
	if (!taken.items || !taken.names.data)
		return -ENOMEM;
	TRY(read_by(fd, taken.items, items_size, deadline));
	TRY(read_by(fd, taken.names.data, taken.names.size, deadline));
	if (!is_sound(&taken))
		return -EBADMSG;
	*table = taken;
	taken = (struct symbols){ 0 };
	return 0;
}

/* Returns its pid or -errno. In a session of its own, it outlives a Ctrl-C. */
static pid_t spawn(int fd, int debug_fd, int out)
{
	char name[] = HELPER_NAME;
	char *environment[2] = { 0 };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all, none;
	pid_t pid = 0;

	for (char **variable = environ; *variable; variable++)
		if (!strncmp(*variable, "LD_LIBRARY_PATH=", strlen("LD_LIBRARY_PATH=")))
			environment[0] = *variable;
	sigfillset(&all);
	sigemptyset(&none);
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSID);

	int error = posix_spawn_file_actions_adddup2(&actions, fd, IMAGE_FD);

	error = error ?: posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
	error = error
			?: debug_fd < 0
			   ? posix_spawn_file_actions_addclose(&actions, DEBUG_FD)
			   : posix_spawn_file_actions_adddup2(&actions, debug_fd, DEBUG_FD);
	error = error
			?: posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
				       (char *[]){ name, NULL }, environment);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return error ? -error : pid;
}

static int explain_answer(const struct helper_answer *answer, struct error *err)
{
	static const char *const steps[] = { [CONFINE_USER] = "leave root",
					     [CONFINE_CAPABILITIES] = "drop its capabilities",
					     [CONFINE_LIMITS] = "set its limits",
					     [CONFINE_FILTER] = "filter its system calls" };

	if (answer->unconfined) {
		int rc = error_set(err, answer->error, "its helper cannot %s",
				   steps[answer->unconfined]);

		if (answer->unconfined == CONFINE_USER)
			error_hint(err,
				   "give lrec CAP_SETUID and CAP_SETGID, and a user %d; or run it "
				   "as another user than root",
				   CONFINED_USER);
		return rc;
	}
	if (answer->error == ENOEXEC)
		return error_plain(err, ENOEXEC, "it is no ELF file");
	if (answer->error == EFBIG)
		return error_plain(err, EFBIG, "its tables are damaged, or claim over 2 GiB");
	if (answer->error == ENOMEM)
		return error_plain(err, EFBIG, "reading it takes over %s",
				   format_size(limits.memory).text);
	return answer->error ? error_set(err, answer->error, "it cannot be read") : 0;
}

static int explain_silence(int rc, int status, uint64_t cap, struct error *err)
{
	int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

	if (rc == -EFBIG)
		return error_plain(err, EFBIG,
				   "its symbols take over %s, the most that --embed-memory allows",
				   format_size(cap).text);
	if (rc == -ETIMEDOUT || number == SIGALRM || number == SIGXCPU)
		return error_plain(err, ETIMEDOUT, "reading it took too long");
	if (rc != -EBADMSG)
		return error_set(err, -rc, "its helper cannot be heard");
	if (number)
		return error_plain(err, EBADMSG, "its helper was ended (%s)", strsignal(number));
	return error_plain(err, EBADMSG, "its helper gave no sound answer");
}

int helper_read_symbols(int fd, int debug_fd, uint64_t cap, struct symbols *table,
			struct error *err)
{
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + (limits.seconds + 1) * NS_PER_SEC;
	struct helper_answer answer = { 0 };
	int ends[2], status = 0;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "its helper cannot be started");

	pid_t pid = spawn(fd, debug_fd, ends[1]);

	close(ends[1]);

	int rc = pid < 0 ? pid : helper_take_answer(ends[0], deadline, cap, &answer, table);

	close(ends[0]);
	if (pid < 0)
		return error_set(err, -pid, "its helper cannot be started");
	/* One that is dying already keeps its own cause. Without the right to, its alarm ends it.
	 */
	kill(pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return rc < 0 ? explain_silence(rc, status, cap, err) : explain_answer(&answer, err);
}

int helper_check(struct error *err)
{
	AUTO_CLOSE int nothing = open("/", O_PATH | O_CLOEXEC);
	AUTO(symbols_done) struct symbols table = { 0 };

	if (nothing < 0)
		return error_set(err, errno, "cannot open /");

	int rc = helper_read_symbols(nothing, -1, 0, &table, err);

	if (rc < 0 && rc != -ENOEXEC)
		return error_prefix(err, "--embed-symbols");
	*err = (struct error){ 0 };
	return 0;
}
