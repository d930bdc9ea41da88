/* recorder/options/perf_options.h: perf record's options that lrec accepts but meets in another
 * way, and those that it refuses. docs/compatibility.md gives the fate of every option. */
#pragma once
#include "recorder/cli/option.h"

/* Zeroed means nothing was given. */
struct perf_options {
	bool aio, affinity, mmap_flush, synthesis_threads, map_timeout;
};

extern const struct option_group accepted_option_group;
/* Hidden from --help, which callers search to learn what they may pass. */
extern const struct option_group refused_option_group;

/* Says what lrec does in place of each accepted option that was given. */
void perf_options_say(const struct perf_options *options);

/* Whether perf record has a long option of this name, in both 6.1 and 6.12. */
bool perf_has_option(const char *name);
