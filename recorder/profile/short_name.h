/* recorder/profile/short_name.h: a function's name as a person would say it. */
#pragma once
#include "common/buf.h"
#include "common/hashmap.h"

enum name_length {
	NAME_SHORT,           /* without parameters, template arguments or a script's folder */
	NAME_WITH_PARAMETERS, /* which tell overloads apart */
	NAME_WITH_ARGUMENTS,  /* of templates, less their own */
	NAME_WHOLE,
};

/* Replaces the contents of `out`, and returns them. A name whose brackets do not pair stays whole.
 */
const char *short_name(struct buf *out, const char *name, enum name_length length);

/* The names of one table, each as short as it can be and differ from the rest. Zeroed is empty. */
struct short_names {
	struct hashmap owners; /* by the hash of a short name: the whole one, or "" for several */
	struct buf text;
	bool failed;
};

/* Add all, and then get each. They are borrowed, and the result lasts until the next call. */
void short_names_add(struct short_names *names, const char *name);
const char *short_names_get(struct short_names *names, const char *name);

/* Returns -ENOMEM if memory ran out at any time, or 0. */
int short_names_done(struct short_names *names);
