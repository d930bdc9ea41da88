/* recorder/events/names.h: the names of the kernel's generic hardware, software and cache events.
 * Nothing here reads the host. */
#pragma once
#include "common/error.h"
#include "common/format.h"

struct event_code {
	uint32_t type;
	uint64_t config;
};

/* Gives 1 for a generic name and 0 for any other. A cache that lacks the operation is an error. */
int names_find(const char *name, struct event_code *ret, struct error *err);

/* `name` and `alias` last for the call. `alias` is a second spelling, or NULL. */
typedef int names_visit_fn(void *context, const char *name, const char *alias,
			   struct event_code code);

/* Visits each event once, under its usual name, until a visit gives a negative errno. */
int names_for_each(names_visit_fn *visit, void *context);
