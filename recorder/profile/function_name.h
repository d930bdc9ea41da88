/* recorder/profile/function_name.h: what in a function's name is the function, and what is only
 * this build, this tier of a JIT or this checkout. It takes nothing but the name, since a baseline
 * stores no more. */
#pragma once
#include "common/buf.h"

/* A zeroed one is ready for use. */
struct function_name {
	/* Less what never tells two functions apart: a compiler's suffix, a hash or a tier. */
	struct buf plain;

	/* The same, in parts. Only a JIT's names have a file or a position. */
	struct buf stem, file;
	int64_t line, column;
	bool anonymous;
};

/* Whether it is named as Python or V8 names a function. */
bool function_is_of_script(const char *name);

/* Replaces the contents of `parts`. Returns 0 or -ENOMEM. */
int function_name_split(struct function_name *parts, const char *name);
void function_name_done(struct function_name *parts);
