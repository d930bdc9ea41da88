/* recorder/stacks/unwind_report.h: how far the stacks got, in words and as JSON. */
#pragma once
#include "common/json.h"
#include "recorder/stacks/unwind.h"

/* `mode` is the --call-graph mode to suggest a larger size for. */
void unwind_report(const struct unwind_stats *stats, const char *mode);
/* For a capture that unwinds only the threads that it finds asleep. */
void unwind_report_sleepers(const struct unwind_stats *stats);
json_t *unwind_summary(const struct unwind_stats *stats);
