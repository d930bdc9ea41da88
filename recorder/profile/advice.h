/* recorder/profile/advice.h: notices when stacks or names are missing for want of an option, and
 * says which. */
#pragma once
#include "recorder/profile/frames.h"
#include "recorder/stacks/unwind.h"

/* Counts a sample's flaws in the profile that the resolver is reading. */
void advice_judge(struct resolver *resolver, const struct frame_source *source,
		  const struct chain_facts *facts);

/* Warns of those that many samples have. Call it after the last capture. */
void advise(struct profile *profile);

/* Warns of the stack copies of one capture that could not be unwound. */
void advise_on_unwinding(struct profile *profile, const char *name,
			 const struct unwind_stats *stats);
