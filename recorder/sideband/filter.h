/* recorder/sideband/filter.h: the stage that drops the kinds of sideband that were not asked for.
 * The kernel sends forks and exits along with any other kind, and stages may need more than is
 * written. */
#pragma once
#include "common/format.h"
#include "common/stage.h"
#include "recorder/sideband/kinds.h"

struct filter {
	struct stage stage;
	unsigned kinds; /* those that pass */
};

/* The caller owns the struct, which holds nothing to free. */
void filter_init(struct filter *filter, unsigned kinds, struct stage *next);

/* The sideband_kind of a record, or 0 for one that no option leaves out. */
unsigned record_sideband_kind(const struct perf_event_header *record);
