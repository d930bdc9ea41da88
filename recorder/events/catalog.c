#include "recorder/events/catalog.h"

#include <stdio.h>

#include "recorder/events/names.h"
#include "recorder/events/pmu.h"
#include "recorder/events/tracepoint.h"

struct catalog_walk {
	unsigned kinds;
	catalog_visit_fn *visit;
	void *context;
};

static int visit_generic(void *context, const char *name, const char *alias, struct event_code code)
{
	const struct catalog_walk *walk = context;
	struct catalog_entry entry = { CATALOG_CACHE, name, alias };

	if (code.type != PERF_TYPE_HW_CACHE)
		entry.kind = code.type == PERF_TYPE_HARDWARE ? CATALOG_HARDWARE : CATALOG_SOFTWARE;
	return walk->kinds & entry.kind ? walk->visit(walk->context, &entry) : 0;
}

static int visit_aliases(const struct catalog_walk *walk, const struct pmu *pmu, struct error *err)
{
	AUTO(listing_done) struct listing aliases = { 0 };
	char name[2 * NAME_MAX + 3];

	if (pmu_aliases(pmu, &aliases) < 0)
		return error_no_memory(err);
	for (size_t i = 0; i < aliases.count; i++) {
		snprintf(name, sizeof(name), "%s/%s/", pmu->name, aliases.names[i]);
		TRY(walk->visit(walk->context,
				&(struct catalog_entry){ CATALOG_PMU, name, aliases.names[i] }));
	}
	return 0;
}

static int visit_tracepoint(void *context, const char *name, uint64_t id UNUSED)
{
	const struct catalog_walk *walk = context;

	return walk->visit(walk->context, &(struct catalog_entry){ CATALOG_TRACEPOINT, name });
}

int catalog_for_each(const struct plan_scope *scope, unsigned kinds, catalog_visit_fn *visit,
		     void *context, struct error *err)
{
	AUTO(pmus_done) struct pmus pmus = { scope->sysfs };
	struct catalog_walk walk = { kinds, visit, context };

	TRY(names_for_each(visit_generic, &walk));
	if (kinds & CATALOG_PMU)
		TRY(pmus_load(&pmus, err));
	for (size_t i = 0; i < pmus.count; i++)
		TRY(visit_aliases(&walk, &pmus.items[i], err));
	if (kinds & CATALOG_TRACEPOINT)
		return tracepoints_match(scope->tracefs, "*", "*", visit_tracepoint, &walk, err);
	return 0;
}
