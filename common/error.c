#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(struct error *err, const char *cause)
{
	size_t used = strlen(err->message);

	snprintf(err->message + used, sizeof(err->message) - used, ": %.*s",
		 (int)(sizeof(err->message) - used), cause);
}

void error_fill(struct error *err, int code, bool add_cause, const char *format, ...)
{
	char cause[128];
	va_list args;

	err->code = code > 0 ? code : EIO;
	err->usage = false;
	err->hint[0] = '\0';
	va_start(args, format);
	/* A very long path must not push the cause out. */
	vsnprintf(err->message, sizeof(err->message) - (add_cause ? sizeof(cause) : 0), format,
		  args);
	va_end(args);
	if (add_cause)
		append_cause(err, strerror_r(err->code, cause, sizeof(cause)));
}

void error_hint(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(err->hint, sizeof(err->hint), format, args);
	va_end(args);
}

int error_prefix(struct error *err, const char *format, ...)
{
	char cause[sizeof(err->message)];
	va_list args;

	memcpy(cause, err->message, sizeof(cause));
	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message) / 2, format, args);
	va_end(args);
	append_cause(err, cause);
	return -err->code;
}
