/* recorder/commands/gate/explain_record.h: one run of a command under the recorder. */
#pragma once
#include "recorder/commands/gate/launch.h"
#include "recorder/commands/gate/result.h"

/* Samples the event of `figure` into the capture at `path`. Under loss it tries again with fewer
 * samples. */
int explain_record(struct launcher *launcher, const struct figure *figure, enum side side,
		   const char *path, struct error *err);
