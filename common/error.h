/* common/error.h: the one error convention.
 * A function that can fail returns a negative errno. If it takes a `struct error`, it also says
 * there what failed and what to try. Only main prints it. Nothing here allocates. */
#pragma once
#include "common/shortage.h"

struct error {
	int code;   /* a positive errno */
	bool usage; /* the command line is at fault */
	char message[1024];
	char hint[1024]; /* the fix, or empty; may span lines */
};

void error_fill(struct error *err, int code, bool add_cause, const char *format, ...) PRINTF(4, 5);

/* Fills `err` with the message, a colon and strerror(code), and gives -code. These are macros so
 * that static analysis can see that the result is negative. */
#define error_set(err, code, ...) ERROR_RESULT(err, code, true, __VA_ARGS__)

/* The same for a message that names the cause itself. */
#define error_plain(err, code, ...) ERROR_RESULT(err, code, false, __VA_ARGS__)

/* A mistake on the command line. Gives -EINVAL. */
#define error_usage(err, ...) \
	(error_fill(err, EINVAL, false, __VA_ARGS__), (err)->usage = true, -EINVAL)

/* Noted, in case a caller goes on without what it asked for. */
#define error_no_memory(err) (shortage_note(-ENOMEM), error_plain(err, ENOMEM, "out of memory"))

#define ERROR_RESULT(err, code, add_cause, ...)                       \
	({                                                            \
		int error_code_ = (code);                             \
		error_fill(err, error_code_, add_cause, __VA_ARGS__); \
		error_code_ > 0 ? -error_code_ : -EIO;                \
	})

/* Sets the fix. Call it after the error is filled. */
void error_hint(struct error *err, const char *format, ...) PRINTF(2, 3);

/* Puts "CONTEXT: " before the message, and returns the error's negated code. */
int error_prefix(struct error *err, const char *format, ...) PRINTF(2, 3);
