/* writer/portable.h: what an older perf would refuse or misread, and no reader needs. */
#pragma once
#include "common/record.h"

/* The event's attr as it is written. */
union attr portable_attr(const struct schema_event *event);

/* Whether any record differs for that. */
bool portable_changes_records(const struct schema *schema);

/* Appends a batch as those attrs describe it. */
void portable_add_records(struct buf *out, const struct schema *schema, const void *data,
			  size_t size);
