/* recorder/cli/say.h: notices, errors and the status line, on standard error.
 * Each message is one line, begins with "lrec: ", and has its control characters escaped, so it
 * may hold other people's text. Only the main thread speaks. Failures travel as `struct error`. */
#pragma once
#include "common/error.h"
#include "common/notice.h"

#define SAY_QUIET NOTICE_ASKED_FOR

/* Prints notices up to `level` from now on. */
void say_set_level(int level);

/* Keeps notices until the options are parsed, since -q may be among them. */
void say_hold(void);
void say_release(void);

/* From say_never_wait() until say_catch_up(), a line that standard error has no room for is kept,
 * up to 64 KiB of them, and say_tend() tries it again. Further lines are counted. */
void say_never_wait(void);
bool say_tend(void); /* returns whether lines are still kept */
void say_catch_up(void);

/* Prints the message and its hint, at any level. Both may span lines. */
void say_error(const struct error *err);

/* Whether say_status() would show anything: standard error is a terminal, and lrec is in its
 * foreground. */
bool say_status_wanted(void);

/* Replaces the live status line. Any other message clears it first. */
void say_status(const char *format, ...) PRINTF(1, 2);
void say_status_clear(void);

/* For a child whose standard error is another. */
void say_status_forget(void);
