/* recorder/commands/record/closing.h: what lrec says when a recording ends. */
#pragma once
#include "recorder/engine/figures.h"
#include "recorder/sideband/sideband.h"
#include "recorder/stacks/stacks.h"

void closing_report(const struct figures *figures, const struct sideband *sideband,
		    const struct stacks *stacks);
