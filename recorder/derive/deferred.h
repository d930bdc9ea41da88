/* recorder/derive/deferred.h: the stage that joins deferred user call chains to their samples.
 * With defer_callchain, a sample's chain ends in a cookie, and the user part comes in a record of
 * its own when the task next leaves the kernel. What comes out has neither: it is what plain frame
 * pointers would have given. All other records pass at once. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"

struct deferred_stats {
	uint64_t joined;
	uint64_t late;     /* of those, the ones that took a later time */
	uint64_t unjoined; /* passed on with their kernel frames alone */
};

/* Whether any event of a file's asks for deferred chains. */
bool schema_defers(const struct schema *schema);

/* A sample that waits for its chain holds the horizon back for `patience_ns` at most, or with 0
 * for as long as it takes. Past that, it leaves with the time that the horizon has reached.
 * `schema` is borrowed. The caller sets `next`, and frees the stage by its `free` hook. */
int deferred_stage_new(const struct schema *schema, uint64_t patience_ns, struct stage **ret,
		       struct error *err);

const struct deferred_stats *deferred_stage_stats(const struct stage *stage);

/* Says its lines of a closing report. */
void deferred_report(const struct deferred_stats *stats);
