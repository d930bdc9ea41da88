/* recorder/events/tracepoint.h: tracefs: finding tracepoints, and describing them to readers.
 * `tracefs` is its folder, or NULL for wherever it is mounted. Each call raises the privilege that
 * it needs. A tracefs that is unmounted or unreadable is an error with its fix, not a usage error.
 */
#pragma once
#include "common/buf.h"
#include "common/error.h"

/* `name` is SYSTEM:NAME, and lasts for the call. */
typedef int tracepoint_visit_fn(void *context, const char *name, uint64_t id);

/* Visits the tracepoints that match two globs, in order of name, until a visit gives a negative
 * errno. No match is a usage error. */
int tracepoints_match(const char *tracefs, const char *system, const char *name,
		      tracepoint_visit_fn *visit, void *context, struct error *err);

/* Appends the body of FEATURE_TRACING_DATA for these SYSTEM:NAME, which it sorts. */
int tracing_data_add(const char *tracefs, const char **names, size_t count, struct buf *out,
		     struct error *err);
