/* recorder/profile/narrow.h: keeps the stacks, and the parts of them, that a question is about. */
#pragma once
#include "common/error.h"
#include "recorder/profile/profile.h"

struct text_list {
	const char **items; /* borrowed */
	size_t count, capacity;
};

/* Zeroed keeps all. A pattern is a name in any of its forms, or a glob of one. */
struct narrowing {
	struct text_list focus;  /* some frame must match one of these */
	struct text_list ignore; /* and none may match one of these */
	const char *callers;     /* stacks end at the innermost frame that matches */
	const char *callees;     /* or they begin at the outermost */
	unsigned states;         /* a bit for each that is kept */
	bool no_native;          /* a stack with frames of a script or of Java has only those */
	bool merge_threads;      /* names that differ only in their last number are one */
};

/* Rewrites each event. `base` may be NULL. A pattern that matches nothing gets a warning, or for
 * callers and callees an error. */
int narrow_profile(struct profile *profile, struct profile *base, const struct narrowing *narrowing,
		   struct error *err);
bool narrowing_is_asked(const struct narrowing *narrowing);
