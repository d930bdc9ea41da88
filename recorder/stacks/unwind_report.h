/* recorder/stacks/unwind_report.h: how far the stacks got, in words and as JSON. */
#pragma once
#include "common/json.h"
#include "recorder/stacks/unwind.h"

/* `mode` is the --call-graph mode to suggest a larger size for. */
void unwind_report(const struct unwind_stats *stats, const char *mode);
json_t *unwind_summary(const struct unwind_stats *stats);
