#include "common/notice.h"

#include <stdarg.h>
#include <stdio.h>

static notice_fn *listening;
static int highest;

void notice_listen(notice_fn *listener, int level)
{
	listening = listener;
	highest = level;
}

bool notice_wanted(int level)
{
	return listening && level <= highest;
}

void notice_at(int level, const char *format, ...)
{
	char text[4096];
	va_list args;

	if (!notice_wanted(level))
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	listening(text);
}
