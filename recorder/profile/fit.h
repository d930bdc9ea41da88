/* recorder/profile/fit.h: a name cut to the room that there is for it. */
#pragma once
#include "common/buf.h"

/* Appends `name` as text_add_printable() does, but at most `room` characters, of which the last is
 * an ellipsis if some are left out. `room` is at least 1. */
void add_fitted(struct buf *out, const char *name, size_t room);
