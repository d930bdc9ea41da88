#include "recorder/commands/gate/session.h"

#include <signal.h>

#include "recorder/host/proc.h"

#define LISTED_MOST 10

/* The name of a living member, or NULL. It lies in `text`. */
static const char *member_name(pid_t pid, pid_t leader, struct buf *text)
{
	struct proc_stat stat;

	if (getsid(pid) != leader || proc_read_stat(pid, text, &stat) < 0 || stat.zombie)
		return NULL;
	return stat.name;
}

void session_signal(pid_t leader, int number)
{
	AUTO(proc_walk_done) struct proc_walk processes;
	AUTO(buf_done) struct buf text = { 0 };

	kill(-leader, number);
	proc_walk_processes(&processes);
	for (pid_t pid; (pid = proc_walk_next(&processes));)
		if (member_name(pid, leader, &text) && getpgid(pid) != leader)
			kill(pid, number);
}

bool session_list(pid_t leader, struct buf *out)
{
	AUTO(proc_walk_done) struct proc_walk processes;
	AUTO(buf_done) struct buf text = { 0 };
	size_t count = 0;

	buf_clear(out);
	proc_walk_processes(&processes);
	for (pid_t pid; (pid = proc_walk_next(&processes));) {
		const char *name = member_name(pid, leader, &text);

		if (name && count++ < LISTED_MOST)
			buf_printf(out, "%s%d (%s)", count > 1 ? ", " : "", pid, name);
	}
	if (count > LISTED_MOST)
		buf_printf(out, " and %zu more", count - LISTED_MOST);
	return count;
}
