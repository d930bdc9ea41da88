/* recorder/commands/gate/gate.h: `lrec gate`, which fails a CI job when a command's counts regress.
 */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn gate_main;
