/* common/notice.h: how a module tells the user something that is no failure. It prints nothing
 * itself: the command that called it listens. Only the main thread gives notices. */
#pragma once
#include "common/base.h"

enum notice_level {
	NOTICE_ASKED_FOR = -1, /* an answer, which -q does not hide */
	NOTICE_NORMAL,
	NOTICE_VERBOSE, /* -v; each further -v adds one */
};

/* `text` is one line, and may hold other people's text as it is. */
typedef void notice_fn(const char *text);

/* Notices up to `level` go to `listener`. Until the first call, or with NULL, none is wanted. */
void notice_listen(notice_fn *listener, int level);
bool notice_wanted(int level);

void notice_at(int level, const char *format, ...) PRINTF(2, 3);
#define notice(...) notice_at(NOTICE_NORMAL, __VA_ARGS__)
#define notice_verbose(...) notice_at(NOTICE_VERBOSE, __VA_ARGS__)
