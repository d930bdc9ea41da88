/* recorder/sideband/prune.h: the stage that writes a process's sideband only once it has a sample.
 * It needs nothing but the records: no /proc, and no live target. Samples pass at once, in the
 * order given. Sideband waits for the round whose horizon passes it, or for the flush, and may
 * leave with a later time. Records of time 0 take effect where they stand, as in perf.
 * Records of other types, a recorder's own among them, pass at once. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"

struct prune_stats {
	uint64_t records_in, records_out; /* sideband of the types that are pruned */
	uint64_t left_out;                /* the difference, or 0 */
	uint64_t overflows;               /* times that the memory cap had records written out */
};

/* Why a capture with these events must keep all its sideband, as words that can follow
 * "because", or NULL if it can be pruned. */
const char *prune_refusal(const struct schema *schema);

/* `schema` is borrowed, and must have no refusal. Free the stage by its `free` hook, as
 * stage_free_chain() does. */
int prune_stage_new(const struct schema *schema, struct stage *next, struct stage **ret,
		    struct error *err);

struct prune_stats prune_stage_stats(const struct stage *stage);
