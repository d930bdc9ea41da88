/* recorder/commands/gate/choose.h: which figures a gate measures, and the threshold and limit of
 * each. */
#pragma once
#include "recorder/commands/gate/baseline.h"
#include "recorder/commands/gate/probes.h"

/* Fills probes->result's figures. `stored` is NULL without --baseline; its values move into them.
 * It is an error if a required figure is missing, or has nothing like it in the baseline. */
int choose_figures(struct probes *probes, const struct gate_options *options,
		   struct benchmark *stored, struct error *err);
