/* recorder/commands/perf/real_perf.h: handing a command line to the real perf. Call these before
 * any thread starts. */
#pragma once
#include "common/text.h"
#include "recorder/cli/subcommand.h"

/* Whether `word` is a subcommand of perf's. Each of those is also offered to `nearest`. */
bool real_perf_has(const char *word, struct nearest *nearest);

/* Becomes the first perf on PATH that does not lead back to lrec, with no capability of lrec's.
 * `arguments` are perf's, without the program. It returns only on failure, with an exit status. */
int real_perf_run(char *const *arguments, struct error *err);
