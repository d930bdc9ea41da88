/* recorder/commands/gate/decide.h: running the command until there is a verdict. */
#pragma once
#include "recorder/commands/gate/probes.h"
#include "recorder/commands/gate/valgrind.h"

/* Fills in the runs, changes and verdicts of probes->result. `valgrind` is NULL if no figure is
 * from there. */
int decide(struct probes *probes, struct valgrind *valgrind, struct launcher *launcher,
	   struct error *err);
