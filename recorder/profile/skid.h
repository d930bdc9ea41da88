/* recorder/profile/skid.h: the callers of a precise sample.
 * With PEBS and IBS, the sampled address is that of the tagged instruction, but the call chain is
 * taken at the interrupt, some instructions later. By then the function may have called another, or
 * returned to its caller, which may have called again. Nothing in the sample says which. */
#pragma once
#include "recorder/profile/profile.h"

/* Counts the stacks of `skidded` in `event`. Each is the sampled function and then a whole chain
 * that starts in another. It is cut down to the innermost frame that is that function, or that
 * calls it in any chain of the two events. Failing that, it loses only its first. Returns 0 or
 * -ENOMEM. */
int skid_mend(const struct labels *labels, struct profile_event *event,
	      const struct profile_event *skidded);
