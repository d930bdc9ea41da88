/* recorder/commands/gate/lineup.h: which benchmarks a gate runs, and which are new or have gone. */
#pragma once
#include "recorder/commands/gate/suite.h"

/* A zeroed one is empty. options[i] is for the outcome's results[i]. */
struct lineup {
	struct suite suite;
	const struct gate_options **options;
};

/* Gives `outcome` an empty result for each benchmark to run. */
int lineup_make(struct lineup *lineup, const struct gate_options *options, int argc, char **argv,
		struct gate_outcome *outcome, struct error *err);
void lineup_done(struct lineup *lineup);

/* Says which line of the suite a benchmark is on, in an error that is about its settings. */
void lineup_blame(const struct lineup *lineup, size_t index, struct error *err);
