/* recorder/commands/record/summary.h: the closing report as JSON. Fields are only ever added. */
#pragma once
#include "recorder/engine/figures.h"
#include "recorder/sideband/sideband.h"
#include "recorder/stacks/stacks.h"

/* `failure` has code 0 if there was none. */
int summary_write(const char *path, const struct figures *figures, const struct sideband *sideband,
		  const struct stacks *stacks, int exit_status, const struct error *failure,
		  struct error *err);
