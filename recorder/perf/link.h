/* recorder/perf/link.h: lrec, run through a link named perf. */
#pragma once
#include "recorder/cli/subcommand.h"

bool link_is_perf(const char *program);

/* Takes perf's whole command line: argv[0] is the program. */
subcommand_fn link_main;
