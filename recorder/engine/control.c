#include "recorder/engine/control.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "common/notice.h"
#include "common/units.h"

/* Open for writing too, so that it neither blocks nor hangs up when a writer leaves. */
static int open_fifo(const char *path, bool for_writing UNUSED, struct error *err)
{
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISFIFO(status.st_mode)) {
		int rc = error_usage(err, "'%s' is not a FIFO", path);

		error_hint(err, "make it first, with mkfifo");
		return rc;
	}

	int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? error_set(err, errno, "cannot open %s", path) : fd;
}

int parse_descriptor(const char *text, bool for_writing, struct error *err)
{
	uint64_t number;

	TRY(parse_number(text, &number, err));

	int flags = number < INT_MAX ? fcntl((int)number, F_GETFL) : -1;

	if (flags < 0 || (flags & O_ACCMODE) == (for_writing ? O_RDONLY : O_WRONLY))
		return error_usage(err, "descriptor %s is not open for %s", text,
				   for_writing ? "writing" : "reading");
	return (int)number;
}

static int copy_descriptor(const char *text, bool for_writing, struct error *err)
{
	int number = parse_descriptor(text, for_writing, err);

	TRY(number);

	int fd = fcntl(number, F_DUPFD_CLOEXEC, 3);

	return fd < 0 ? error_set(err, errno, "cannot use descriptor %s", text) : fd;
}

static int open_ends(struct control *control, char *channel, struct error *err)
{
	const char *kind = strsep(&channel, ":");
	bool fifo = strcmp(kind, "fifo") == 0;

	if (!channel || (!fifo && strcmp(kind, "fd") != 0))
		return error_usage(err, "give fifo:CTL[,ACK] or fd:CTL[,ACK]");
	TRY(control->fd = (fifo ? open_fifo : copy_descriptor)(strsep(&channel, ","), false, err));
	if (channel)
		TRY(control->ack_fd = (fifo ? open_fifo : copy_descriptor)(channel, true, err));
	return 0;
}

int control_open(struct control *control, const char *channel, struct error *err)
{
	AUTO_FREE char *copy = strdup(channel);

	if (!copy)
		return error_no_memory(err);
	return open_ends(control, copy, err) < 0 ? error_prefix(err, "--control") : 0;
}

void control_done(struct control *control)
{
	fd_close(&control->fd);
	fd_close(&control->ack_fd);
}

/* The descriptor may be one that blocks, and its flags are shared with whoever passed it. */
static bool is_ready(int fd, short events)
{
	return poll(&(struct pollfd){ fd, events, 0 }, 1, 0) == 1;
}

static bool take_line(struct control *control)
{
	while (!control->hung_up && control->allowance && is_ready(control->fd, POLLIN)) {
		control->allowance--;
		char byte = '\n';
		ssize_t got = read(control->fd, &byte, 1);

		if (got < 0 && (errno == EAGAIN || errno == EINTR))
			break;
		control->hung_up = got <= 0;
		if (byte != '\n' && byte != '\0') {
			control->line[MIN(control->length, (size_t)CONTROL_LINE_MAX)] = byte;
			control->length++;
		} else if (control->length) {
			control->line[MIN(control->length, (size_t)CONTROL_LINE_MAX)] = '\0';
			control->length = 0;
			return true;
		}
	}
	return false;
}

bool control_next(struct control *control, struct control_request *ret)
{
	static const char *const verbs[] = {
		[CONTROL_ENABLE] = "enable",     [CONTROL_DISABLE] = "disable",
		[CONTROL_SNAPSHOT] = "snapshot", [CONTROL_EVLIST] = "evlist",
		[CONTROL_STOP] = "stop",         [CONTROL_PING] = "ping",
	};

	while (take_line(control)) {
		for (size_t verb = 0; verb < ARRAY_SIZE(verbs); verb++) {
			if (strncmp(control->line, verbs[verb], strlen(verbs[verb])) != 0)
				continue;

			const char *rest = control->line + strlen(verbs[verb]);
			const char *argument = rest + strspn(rest, " ");

			*ret = (struct control_request){ (enum control_verb)verb,
							 *rest == ' ' && *argument ? argument
										   : NULL };
			return true;
		}
		notice("--control: '%s' is not a command", control->line);
	}
	return false;
}

void control_acknowledge(const struct control *control)
{
	static const char answer[] = "ack\n"; /* callers wait for the NUL too */

	if (control->ack_fd >= 0 && (!is_ready(control->ack_fd, POLLOUT) ||
				     write(control->ack_fd, answer, sizeof(answer)) < 0))
		notice("--control: cannot answer, since the answers are not being read");
}
