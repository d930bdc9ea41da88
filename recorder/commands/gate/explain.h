/* recorder/commands/gate/explain.h: --explain, which finds the functions behind a regression.
 * It runs after the verdict, and never changes it: what goes wrong here becomes a warning. */
#pragma once
#include "recorder/commands/gate/baseline.h"
#include "recorder/commands/gate/launch.h"

/* Makes the folder, so that a bad one is refused before any run. */
int explain_prepare(const char *folder, struct error *err);

/* Records each figure that regressed, or with --save each figure of a gate that passed. `stored`
 * is the baseline, or empty. It fails only on a signal. */
int explain(struct launcher *launcher, const struct benchmark *stored, struct gate_result *result,
	    struct error *err);
