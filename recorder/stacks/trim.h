/* recorder/stacks/trim.h: the stage that cuts each user stack to the bytes the kernel copied.
 * It needs nothing but the records, holds none back, and never reads the padding. */
#pragma once
#include "common/record.h"
#include "common/stage.h"

struct trim_stats {
	uint64_t removed; /* bytes of padding */
};

/* The bytes that a sample can do without. */
size_t sample_padding(const struct sample *sample);

/* Copies a sample that has padding, less that. */
void sample_copy_trimmed(uint8_t *to, const struct perf_event_header *record,
			 const struct sample *sample);

/* `schema` is borrowed. Free the stage by its `free` hook, as stage_free_chain() does. */
int trim_stage_new(const struct schema *schema, struct stage *next, struct stage **ret,
		   struct error *err);

struct trim_stats trim_stage_stats(const struct stage *stage);

/* Says its line of a closing report, if there is anything to say. */
void trim_report(struct trim_stats stats);
