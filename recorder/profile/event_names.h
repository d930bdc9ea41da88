/* recorder/profile/event_names.h: events are matched by name, between captures and between the
 * kinds of core of a hybrid CPU. */
#pragma once
#include "common/feature_set.h"

/* Whether --event WORD means the event, whose modifiers it may leave out. NULL means any. */
bool event_is_chosen(const char *word, const char *name);

/* Appends the name that an event is listed under: cpu_core/cycles/u and cpu_atom/cycles/u both give
 * cycles:u. */
void event_add_common_name(struct buf *out, const struct features *features, const char *name);
