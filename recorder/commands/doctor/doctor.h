/* recorder/commands/doctor/doctor.h: the subcommands that tell what this host allows. */
#pragma once
#include "recorder/cli/subcommand.h"

subcommand_fn doctor_main;
subcommand_fn events_main;
