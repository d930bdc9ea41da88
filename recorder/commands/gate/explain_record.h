/* recorder/commands/gate/explain_record.h: one run of a command under the recorder, read into a
 * profile. */
#pragma once
#include "recorder/commands/gate/launch.h"
#include "recorder/profile/resolver.h"

struct recording {
	const struct figure *figure;
	char *const *command;
	const char *path; /* of the capture */
};

/* `profile` is empty, and ends up with one event. Under loss it tries again with fewer samples. */
int explain_record(struct launcher *launcher, const struct recording *recording,
		   struct resolver *resolver, struct profile *profile, struct error *err);
