/* recorder/commands/gate/report.h: the forms that an outcome is shown in. Each only reads it. */
#pragma once
#include "common/json.h"
#include "recorder/commands/gate/result.h"

/* Those that go to a file. */
enum report_kind {
	REPORT_JSON,
	REPORT_MARKDOWN,
	REPORT_JUNIT,
	REPORT_BENCHER,
	REPORT_GITHUB,
	REPORT_COUNT
};

void report_terminal(const struct gate_outcome *outcome, bool colour, struct buf *out);
void report_markdown(const struct gate_outcome *outcome, struct buf *out);
void report_junit(const struct gate_outcome *outcome, struct buf *out);
json_t *report_json(const struct gate_outcome *outcome);
json_t *report_bencher(const struct gate_outcome *outcome);
json_t *report_github(const struct gate_outcome *outcome);

/* How to know a file that one of those made. */
#define MARKDOWN_OPENING "### lrec gate, "
#define JUNIT_OPENING "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
#define JUNIT_SUITE_OPENING "  <testsuite name=\"lrec gate: "
bool report_is_json(json_t *document);
bool report_is_bencher(json_t *document);
bool report_is_github(json_t *document);

json_t *series_to_json(const struct series *series);

/* An integer if it is whole, and null if it is infinite. */
json_t *number_to_json(double value);
