/* recorder/profile/listing.h: a function's source, with each line's share. */
#pragma once
#include "recorder/profile/places.h"

/* Appends the listing of every function that `name` means, as a pattern. The event's frames are
 * places. It fails if no such function has a line with samples. */
int listing_add(struct places *places, const struct profile_event *event, const char *name,
		struct buf *out, struct error *err);
