/* recorder/commands/gate/remarks.h: the sentences below a report's table. Nothing here is escaped.
 */
#pragma once
#include "recorder/commands/gate/result.h"

/* `label` is "missing", "warning", "note", or for a suite "error", "hint", "new" or "vanished". */
typedef void remark_fn(struct buf *out, const char *label, const char *text);

/* Visits one benchmark's missing figures, then its notes. */
void remarks_of_result(const struct gate_result *result, remark_fn *add, struct buf *out);

/* The same for all. In a suite a remark is made once, after the names of those it applies to. */
void remarks_of_outcome(const struct gate_outcome *outcome, remark_fn *add, struct buf *out);

/* Whether a rise in the program's CPU work would fail this gate, or one against what it saved. */
bool result_checks_cpu(const struct gate_result *result);

/* What a pass does not show: that CPU work is not checked, and any time that has clearly risen
 * unchecked. It adds nothing if there is neither. Every report ends with it. */
void remarks_caution(const struct gate_outcome *outcome, struct buf *out);

/* A view of one of a suite's results as a gate of its own. */
static inline struct gate_outcome outcome_of_one(const struct gate_result *result)
{
	return (struct gate_outcome){ .results = (struct gate_result *)result, .count = 1 };
}
