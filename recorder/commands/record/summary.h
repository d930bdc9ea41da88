/* recorder/commands/record/summary.h: the closing report as JSON. Fields are only ever added. */
#pragma once
#include "recorder/engine/figures.h"

/* `failure` has code 0 if there was none. */
int summary_write(const char *path, const struct figures *figures, int exit_status,
		  const struct error *failure, struct error *err);
