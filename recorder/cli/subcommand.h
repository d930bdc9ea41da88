/* recorder/cli/subcommand.h: what main expects of a subcommand. */
#pragma once
#include "common/error.h"

enum exit_status {
	EXIT_NOT_EXECUTABLE = 126,
	EXIT_NOT_FOUND = 127,
	EXIT_USAGE = 129,
	EXIT_FAILED = 255,
	EXIT_BY_SIGNAL = 256, /* plus a signal's number: main ends the process by it */
};

/* argv[0] is the subcommand's name. Returns the exit status, or a negative errno, which main turns
 * into EXIT_USAGE or EXIT_FAILED. Main prints `err` whenever its code is set, so a subcommand can
 * fail with a status of its own. */
typedef int subcommand_fn(int argc, char **argv, struct error *err);
