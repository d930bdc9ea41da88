/* recorder/commands/perf/probes.h: the questions that perf's callers ask before they record,
 * answered for lrec in perf's layout. */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn version_main;      /* lrec version */
subcommand_fn perf_version_main; /* the same, through a link named perf */
subcommand_fn list_main;
