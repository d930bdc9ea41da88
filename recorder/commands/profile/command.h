/* recorder/commands/profile/command.h: `lrec profile`, what a capture says. */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn profile_main;
