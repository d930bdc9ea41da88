/* recorder/commands/inspect/assume.h: stand-ins for the features that a cut file has lost. */
#pragma once
#include "common/reader.h"

/* Takes from this host what readers cannot do without, and says each assumption. `cpu_count` is
 * the least number of CPUs that the samples call for. */
int assume_features(struct capture *capture, uint32_t cpu_count, struct error *err);
