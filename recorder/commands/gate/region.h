/* recorder/commands/gate/region.h: what both kinds of region mean, whoever counts them. */
#pragma once
#include "common/error.h"

/* Called as a run enters its region, and as it leaves. It is never called twice alike. */
typedef int region_edge_fn(void *context, bool inside, struct error *err);

/* Whether `name`, demangled, is the function that --region calls `wanted`. */
bool region_is_function(const char *wanted, const char *name);

/* Keeps the first such name in *found, and refuses a second: overloads may call each other. */
int region_note_function(char **found, const char *name, struct error *err);

/* `function` is NULL for markers. */
int region_refuse_unentered(const char *function, struct error *err);
