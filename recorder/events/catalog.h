/* recorder/events/catalog.h: every event that has a name on this host. Whether one opens is another
 * matter; plan_make_one() gives its attrs. */
#pragma once
#include "recorder/events/plan.h"

enum catalog_kind {
	CATALOG_HARDWARE = 1,
	CATALOG_SOFTWARE = 2,
	CATALOG_CACHE = 4,
	CATALOG_PMU = 8, /* aliases in sysfs */
	CATALOG_TRACEPOINT = 16,
	CATALOG_ALL = 31,
};

/* The strings last for the visit. */
struct catalog_entry {
	enum catalog_kind kind;
	const char *name;  /* as -e takes it: cycles, msr/tsc/, sched:sched_switch */
	const char *alias; /* a second spelling, or NULL */
};

typedef int catalog_visit_fn(void *context, const struct catalog_entry *entry);

/* Visits the events of the given kinds, until a visit gives a negative errno. Only `sysfs` and
 * `tracefs` of the scope matter. Tracepoints come last, so when tracefs fails, with its fix in
 * `err`, all else has been visited. */
int catalog_for_each(const struct plan_scope *scope, unsigned kinds, catalog_visit_fn *visit,
		     void *context, struct error *err);
