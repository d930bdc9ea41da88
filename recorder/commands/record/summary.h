/* recorder/commands/record/summary.h: the closing report as JSON. Fields are only ever added. */
#pragma once
#include "recorder/engine/figures.h"

/* `failure` has code 0 if there was none. */
int summary_write(const char *path, const struct figures *figures, int exit_status,
		  const struct error *failure, struct error *err);

/* An earlier run's summary must not pass for this one's, even if this one is killed. So it is
 * replaced by one that is not valid and has not ended. */
void summary_withdraw(const char *path);

/* A typo must cost nothing, so this replaces only an empty file or a summary. */
int summary_of_failed_start(const char *path, int exit_status, const struct error *failure,
			    struct error *err);
