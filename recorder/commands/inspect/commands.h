/* recorder/commands/inspect/commands.h: the subcommands that work on an existing capture. */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn inspect_main;
subcommand_fn prune_main;
subcommand_fn repair_main;
