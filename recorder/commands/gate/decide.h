/* recorder/commands/gate/decide.h: running the command until there is a verdict. */
#pragma once
#include "recorder/commands/gate/probes.h"

/* Fills in the runs, changes and verdicts of probes->result. */
int decide(struct probes *probes, struct launcher *launcher, struct error *err);
