/* recorder/host/confine.h: turns this process into one that can only compute: it reads the
 * descriptors that it has, and writes to its standard output. There is no way back. */
#pragma once
#include "common/base.h"

#define CONFINED_USER 65534 /* what root becomes */

struct confinement {
	uint64_t memory;
	unsigned cpu_seconds, seconds; /* a signal ends it after either */
};

enum confine_step {
	CONFINED,
	CONFINE_USER,
	CONFINE_CAPABILITIES,
	CONFINE_LIMITS,
	CONFINE_FILTER,
};

/* Closes all descriptors above 2. Call it with no other thread. Returns the step that failed, if
 * any, with errno set. */
enum confine_step confine(const struct confinement *limits);
