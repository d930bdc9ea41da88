/* recorder/events/draft.h: an event that has its encoding, before the options have had their say.
 * The steps from text to plan are parse.h, resolve.h (with terms.h), and configure.h. */
#pragma once
#include "recorder/events/parse.h"
#include "recorder/events/plan.h"

/* What an event's own terms say. They override the options. Zeroed means nothing was given. */
struct overrides {
	uint64_t period, frequency;
	bool rate_given; /* one of those was typed, even as 0 */
	enum choice time, inherit;
	struct call_graph call_graph;
	enum choice has_branches;
	uint64_t branches;
};

struct draft {
	struct event event; /* its sample_period holds unless -c or -F is given */
	struct modifiers modifiers;
	bool has_own_modifiers;
	bool vendor_levels; /* libpfm4 has set the exclude bits and the precision */
	struct overrides overrides;
	size_t origin; /* the same, and not 0, for the drafts that one name gave on several PMUs */
	uint32_t split_pmu; /* the type of its PMU if that is one of several alike; otherwise 0 */
};

struct drafts {
	struct draft *items;
	size_t count, capacity;
	size_t origins; /* the latest that was handed out */
};

/* Appends a zeroed event in no group. The pointer lasts until the next addition. */
int drafts_add(struct drafts *drafts, struct draft **ret, struct error *err);

/* Makes a group of the drafts from `first` on. Since no group can span PMUs, that is one group for
 * each `split_pmu`, and each gets a copy of the events that have none. `name` may be NULL. */
int drafts_group(struct drafts *drafts, size_t first, const char *name, struct error *err);

void drafts_done(struct drafts *drafts);
