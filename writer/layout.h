/* writer/layout.h: the bytes of everything in a perf.data that is not a record. No I/O. */
#pragma once
#include "common/feature_set.h"
#include "common/schema.h"

/* In a pipe, perf report fails at a feature that it does not know, and 5.10 knows none from here
 * on.
 */
#define PIPE_FEATURE_END FEATURE_PMU_CAPS

/* Appends a file's header, ids and attrs. The header has no data and no features yet. */
void layout_file_start(struct buf *out, const struct schema *schema,
		       struct file_header *ret_header);

/* Appends the feature table, the bodies and any appendix, for a table that will lie at `offset`. */
void layout_features(struct buf *out, const struct features *features, uint64_t offset);
uint64_t layout_features_size(const struct features *features);

/* Sets EVENT_DESC. It must name every event, so a capture that came without it and has an unnamed
 * one stays without, and readers derive the names as they did before. */
void layout_event_desc(struct features *features, const struct schema *schema, bool pipe);

/* The most ids that one event can declare in a pipe. */
size_t layout_pipe_id_limit(const struct schema *schema);

/* Appends all that a pipe carries before its records. Returns, as bits, the features below
 * PIPE_FEATURE_END that were left out because they do not fit in a record. */
uint32_t layout_pipe_start(struct buf *out, const struct schema *schema,
			   const struct features *features);
