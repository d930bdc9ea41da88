/* recorder/cli/subcommand.h: what main expects of a subcommand. */
#pragma once
#include "common/error.h"
#include "recorder/host/exit_status.h"

/* argv[0] is the subcommand's name. Returns the exit status, or a negative errno, which main turns
 * into EXIT_USAGE or EXIT_FAILED. Main prints `err` whenever its code is set, so a subcommand can
 * fail with a status of its own. */
typedef int subcommand_fn(int argc, char **argv, struct error *err);
