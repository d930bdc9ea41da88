#include "recorder/cli/say.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/file.h"
#include "common/text.h"

#define BACKLOG_MAX (64 * KIB)
#define ERASE_LINE "\r\033[K"

static bool status_shown;
static bool holding;
static struct buf held;
static bool never_wait;
static struct buf backlog;
static size_t lines_dropped;

static bool has_room(void)
{
	return !never_wait || poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, 0) != 0;
}

bool say_tend(void)
{
	while (backlog.size && has_room()) {
		/* This much fits wherever poll reports room. */
		size_t size = MIN(backlog.size, (size_t)PIPE_BUF);

		file_write(STDERR_FILENO, backlog.data, size);
		buf_consume(&backlog, size);
	}
	return backlog.size;
}

void say_never_wait(void)
{
	never_wait = true;
}

void say_catch_up(void)
{
	never_wait = false;
	say_tend();
	buf_done(&backlog);
	if (lines_dropped)
		notice("%zu messages were left out while standard error was not being read",
		       lines_dropped);
	lines_dropped = 0;
}

static void put_bytes(const void *data, size_t size)
{
	if (!never_wait)
		file_write(STDERR_FILENO, data, size);
	else if (say_tend() && backlog.size + size > BACKLOG_MAX)
		lines_dropped++;
	else
		buf_add(&backlog, data, size);
	say_tend();
}

/* One write a line, so that lines do not mix with the command's output. */
static void put_line(const char *prefix, const char *text)
{
	AUTO(buf_done) struct buf line = { 0 };

	say_status_clear();
	buf_printf(&line, "%s", prefix);
	text_add_printable(&line, text);
	buf_printf(&line, "\n");
	if (line.failed)
		fputs("lrec: out of memory\n", stderr);
	else
		put_bytes(line.data, line.size);
}

static void put_notice(const char *text)
{
	if (holding)
		buf_add(&held, text, strlen(text) + 1);
	else
		put_line("lrec: ", text);
}

void say_set_level(int level)
{
	notice_listen(put_notice, level);
}

void say_hold(void)
{
	holding = true;
}

void say_release(void)
{
	holding = false;
	for (size_t at = 0; at < held.size; at += strlen((const char *)held.data + at) + 1)
		notice("%s", (const char *)held.data + at);
	buf_done(&held);
}

static void put_lines(const char *first_prefix, char *text)
{
	for (const char *prefix = first_prefix; text && *text; prefix = "      ")
		put_line(prefix, strsep(&text, "\n"));
}

void say_error(const struct error *err)
{
	struct error copy = *err;

	put_lines("lrec: ", copy.message);
	put_lines("      ", copy.hint);
}

bool say_status_wanted(void)
{
	if (!notice_wanted(NOTICE_NORMAL) || !isatty(STDERR_FILENO))
		return false;

	const char *terminal = getenv("TERM");
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	return (!terminal || strcmp(terminal, "dumb") != 0) &&
	       (foreground <= 0 || foreground == getpgrp());
}

void say_status(const char *format, ...)
{
	AUTO(buf_done) struct buf line = { 0 };
	struct winsize window = { 0 };
	char text[256];
	va_list args;

	if (!say_status_wanted() || say_tend() || !has_room())
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	buf_printf(&line, ERASE_LINE "lrec: ");
	text_add_printable(&line, text);
	/* A line that wraps could not be erased. */
	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col)
		line.size = MIN(line.size, strlen(ERASE_LINE) + window.ws_col - 1);
	put_bytes(line.data, line.size);
	status_shown = true;
}

void say_status_clear(void)
{
	if (status_shown)
		put_bytes(ERASE_LINE, strlen(ERASE_LINE));
	status_shown = false;
}

void say_status_forget(void)
{
	status_shown = false;
}
