/* recorder/capture/record.h: the subcommand that records. */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn record_main;
