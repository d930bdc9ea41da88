/* recorder/profile/pattern.h: whether what a user typed means a function. Every option that takes a
 * function asks here. */
#pragma once
#include "recorder/profile/function_name.h"

/* Ends the refusal of a pattern, where some frames are unknown. */
#define UNLESS_UNNAMED ", unless it is among the unknown symbols"

/* One function, in the forms that it may be asked for by. A zeroed one is ready for use. */
struct spellings {
	const char *title; /* borrowed */
	struct function_name parts;
	struct buf name, brief, spoken;
	bool failed;
};

void spellings_set(struct spellings *spellings, const char *title);

/* A pattern is a name, whole or less its outer parts, or a glob of one. */
bool spellings_match(struct spellings *spellings, const char *pattern);

/* The shortest form with all its namespaces. It lasts until the next call of any of these. */
const char *spellings_brief(struct spellings *spellings);

/* Whether memory ran out at any time. */
bool spellings_failed(const struct spellings *spellings);
void spellings_done(struct spellings *spellings);

/* What is left of a name without one more of its namespaces, packages or return type. */
const char *name_next_tail(const char *name);
