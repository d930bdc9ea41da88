/* recorder/commands/gate/report.h: the forms that a gate's result is shown in. Each only reads it.
 */
#pragma once
#include "common/json.h"
#include "recorder/commands/gate/result.h"

/* Those that go to a file. */
enum report_kind {
	REPORT_JSON,
	REPORT_MARKDOWN,
	REPORT_JUNIT,
	REPORT_COUNT
};

void report_terminal(const struct gate_result *result, bool colour, struct buf *out);
void report_markdown(const struct gate_result *result, struct buf *out);
void report_junit(const struct gate_result *result, struct buf *out);
json_t *report_json(const struct gate_result *result);

json_t *series_to_json(const struct series *series);
