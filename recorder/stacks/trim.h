/* recorder/stacks/trim.h: the stage that cuts each user stack to the bytes the kernel copied.
 * It needs nothing but the records, holds none back, and never reads the padding. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"

struct trim_stats {
	uint64_t stacks;  /* samples that came with room for one */
	uint64_t removed; /* bytes of padding */
};

/* Whether any event's samples carry a user stack. */
bool schema_has_stacks(const struct schema *schema);

/* `schema` is borrowed. Free the stage by its `free` hook, as stage_free_chain() does. */
int trim_stage_new(const struct schema *schema, struct stage *next, struct stage **ret,
		   struct error *err);

struct trim_stats trim_stage_stats(const struct stage *stage);
