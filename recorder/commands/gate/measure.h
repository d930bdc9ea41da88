/* recorder/commands/gate/measure.h: taking one value of every figure but Valgrind's.
 * That is one run of the command, or several if the PMU cannot count all the events at once. */
#pragma once
#include "recorder/commands/gate/probes.h"

/* Adds a value to that side of each figure, unless this is a warm-up. A counter that turns out not
 * to count becomes missing, which is an error if it is required. */
int measure_sample(struct probes *probes, struct launcher *launcher, enum side side, bool warm_up,
		   struct error *err);
