/* recorder/cli/subcommand.h: what main expects of a subcommand. */
#pragma once
#include "common/error.h"
#include "recorder/host/exit_status.h"

/* argv[0] is the subcommand's name. Returns the exit status, or a negative errno, which main turns
 * into EXIT_USAGE or EXIT_FAILED. Main prints `err` whenever its code is set, so a subcommand can
 * fail with a status of its own. */
typedef int subcommand_fn(int argc, char **argv, struct error *err);

struct subcommand {
	const char *name;
	subcommand_fn *run;
	const char *summary;
	bool opens_events; /* any other loses every capability before it runs */
};

/* Gives --help the subcommands to list. The table ends with a row that has no name. */
void help_set_subcommands(const struct subcommand *table);
