/* recorder/profile/source_advice.h: warnings of lines and inlined functions that would mislead.
 * Each takes profiles whose places have been read, and returns 0 or -ENOMEM. */
#pragma once
#include "recorder/profile/profile.h"

/* If most of an event is in files with no debug information. */
int warn_of_no_dwarf(struct profile *profile);

/* If only one side has debug information for a function, and with `by_line` if one has moved. */
int warn_of_unlike_builds(struct profile *profile, const struct profile *base, bool by_line);
