/* recorder/compact/fields.h: which events can be folded, and how a compact file shows them. */
#pragma once
#include "common/error.h"
#include "common/schema.h"

/* What perf samples beside every stack copy, asked for or not. */
#define FIELDS_OF_DWARF (PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC)

/* Refuses an event by the name of a field that it has, other than those in `ignored`. */
int compact_check_event(const struct perf_event_attr *attr, const char *name, uint64_t ignored,
			struct error *err);

/* The same for all of a capture's, which must also have times, pids and mappings. */
int compact_check_schema(const struct schema *schema, uint64_t ignored, struct error *err);

/* Every sample has a period, and none a CPU. Returns 0 or -ENOMEM. */
int compact_make_schema(const struct schema *schema, struct schema *ret);
