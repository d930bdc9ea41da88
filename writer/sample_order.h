/* writer/sample_order.h: puts some records in the order that compresses best.
 * Readers sort by time, so between two FINISHED_ROUND markers the order is free. A zeroed one is
 * empty. */
#pragma once
#include "common/record.h"

struct sample_order {
	struct buf held; /* the caller adds kernel records, each with a time */
	struct buf sorted, samples;
	struct hashmap times;
};

/* Empties `held`. The result lasts until records are next added, and is NULL without memory. The
 * sideband comes first, and then the samples by pid, size and stack, from the root. If two records
 * have one time, readers go by their order, so all keep it. */
const void *sample_order_take(struct sample_order *order, const struct schema *schema);

void sample_order_done(struct sample_order *order);
