/* recorder/commands/perf/link.h: lrec, run through a link named perf. */
#pragma once
#include "recorder/cli/subcommand.h"

bool link_is_perf(const char *program);

/* Whether `word`, as the first argument, shows that the caller takes lrec for perf. */
bool link_is_pager_option(const char *word);

/* Takes perf's whole command line: argv[0] is the program. */
int link_main(int argc, char **argv, subcommand_fn *record_main, struct error *err);
