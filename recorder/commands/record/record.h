/* recorder/commands/record/record.h: the subcommand that records. */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn record_main;
