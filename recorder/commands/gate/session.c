#include "recorder/commands/gate/session.h"

#include <glob.h>
#include <signal.h>
#include <string.h>

#include "common/file.h"

#define LISTED_MOST 10

/* Replaces `title` with "PID (NAME)" and returns the pid, if it is a living member; or else 0. */
static pid_t read_member(const char *folder, pid_t leader, struct buf *title)
{
	pid_t pid = (pid_t)strtol(folder + strlen("/proc/"), NULL, 10);

	if (getsid(pid) != leader || file_read(title, "%s/stat", folder) < 0)
		return 0;

	/* The name may hold anything, and the state follows it. */
	const char *end = strrchr(buf_text(title), ')');

	if (!end || !strncmp(end, ") Z", 3))
		return 0;
	title->size = (size_t)(end + 1 - buf_text(title));
	return pid;
}

static void find_processes(glob_t *ret)
{
	glob("/proc/[1-9]*", GLOB_NOSORT, NULL, ret);
}

void session_signal(pid_t leader, int number)
{
	AUTO(globfree) glob_t folders = { 0 };
	AUTO(buf_done) struct buf title = { 0 };

	kill(-leader, number);
	find_processes(&folders);
	for (size_t i = 0; i < folders.gl_pathc; i++) {
		pid_t pid = read_member(folders.gl_pathv[i], leader, &title);

		if (pid && getpgid(pid) != leader)
			kill(pid, number);
	}
}

bool session_list(pid_t leader, struct buf *out)
{
	AUTO(globfree) glob_t folders = { 0 };
	AUTO(buf_done) struct buf title = { 0 };
	size_t count = 0;

	buf_clear(out);
	find_processes(&folders);
	for (size_t i = 0; i < folders.gl_pathc; i++)
		if (read_member(folders.gl_pathv[i], leader, &title) && count++ < LISTED_MOST)
			buf_printf(out, "%s%s", count > 1 ? ", " : "", buf_text(&title));
	if (count > LISTED_MOST)
		buf_printf(out, " and %zu more", count - LISTED_MOST);
	return count;
}
