/* recorder/events/listing.h: the names in a folder of sysfs or tracefs. */
#pragma once
#include "common/base.h"

struct listing {
	char **names; /* in version order, so imc_2 comes before imc_10; none starts with a dot */
	size_t count, capacity;
};

/* Fills a zeroed listing, which needs listing_done() even after a failure. Gives 0 or -errno. */
int listing_read(struct listing *listing, const char *path_format, ...) PRINTF(2, 3);
void listing_done(struct listing *listing);
