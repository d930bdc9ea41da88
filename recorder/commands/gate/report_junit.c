/* The result as JUnit XML: a test suite for each benchmark, and a case for each figure. A case
 * fails or errs exactly when it would make the exit status other than 0. */
#include <string.h>

#include "common/xml.h"
#include "recorder/commands/gate/remarks.h"
#include "recorder/commands/gate/report.h"
#include "recorder/commands/gate/wording.h"

#define SUITE_CLOSING "  </testsuite>\n"

static const char *const elements[VERDICT_ERROR + 1] = {
	[VERDICT_MEASURED] = "skipped",
	[VERDICT_INCONCLUSIVE] = "error",
	[VERDICT_REGRESSION] = "failure",
	[VERDICT_ERROR] = "error",
};

static void add_case(const char *suite, const char *name, enum gate_verdict verdict,
		     const char *message, struct buf *out)
{
	const char *element = elements[verdict] ?: "system-out";

	buf_printf(out, "    <testcase classname=\"");
	xml_add_text(out, suite);
	buf_printf(out, "\" name=\"");
	xml_add_text(out, name);
	buf_printf(out, "\">\n      <%s", element);
	if (verdict > VERDICT_PASS)
		buf_printf(out, " type=\"%s\"", verdict_names[verdict]);
	if (verdict != VERDICT_PASS) {
		buf_printf(out, " message=\"");
		xml_add_text(out, message);
		buf_printf(out, "\"");
	}
	buf_printf(out, ">");
	xml_add_text(out, message);
	buf_printf(out, "</%s>\n    </testcase>\n", element);
}

static void add_figures(const struct gate_result *result, size_t counts[static VERDICT_ERROR + 1],
			struct buf *out)
{
	figures_for_each(figure, &result->figures) {
		AUTO(buf_done) struct buf message = { 0 };
		enum gate_verdict verdict = figure->missing ? VERDICT_MEASURED : figure->verdict;

		if (figure->missing) {
			buf_printf(&message, "missing: %s", figure->missing);
		} else {
			buf_printf(&message,
				   "%s: ", verdict ? verdict_names[verdict] : "not gated");
			wording_finding(figure, &message);
		}
		add_case(result->name, figure->name, verdict, buf_text(&message), out);
		counts[verdict]++;
		out->failed |= message.failed;
	}
}

static void add_remark(struct buf *out, const char *label, const char *text)
{
	buf_printf(out, "%s: ", label);
	xml_add_text(out, text);
	buf_printf(out, "\n");
}

static void open_suite(const char *name, const size_t counts[static VERDICT_ERROR + 1],
		       struct buf *out)
{
	size_t tests = 0;

	for (enum gate_verdict verdict = 0; verdict <= VERDICT_ERROR; verdict++)
		tests += counts[verdict];
	buf_printf(out, JUNIT_SUITE_OPENING);
	xml_add_text(out, name);
	buf_printf(out, "\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\">\n",
		   tests, counts[VERDICT_REGRESSION],
		   counts[VERDICT_ERROR] + counts[VERDICT_INCONCLUSIVE], counts[VERDICT_MEASURED]);
}

/* For what has no figures. */
static void add_lone_case(const char *suite, const char *name, enum gate_verdict verdict,
			  const char *message, struct buf *out)
{
	size_t counts[VERDICT_ERROR + 1] = { 0 };

	counts[verdict]++;
	open_suite(suite, counts, out);
	add_case(suite, name, verdict, message, out);
}

static void add_result(const struct gate_result *result, struct buf *out)
{
	AUTO(buf_done) struct buf cases = { 0 };
	AUTO(buf_done) struct buf caution = { 0 };
	struct gate_outcome alone = outcome_of_one(result);
	size_t counts[VERDICT_ERROR + 1] = { 0 };

	if (result->verdict == VERDICT_ERROR) {
		add_lone_case(result->name, "measuring", VERDICT_ERROR, result->error.message, out);
	} else {
		add_figures(result, counts, &cases);
		open_suite(result->name, counts, out);
	}
	buf_printf(out, "%s    <system-out>", buf_text(&cases));
	if (result->is_new)
		add_remark(out, "new", "there is nothing to compare with yet");
	remarks_of_result(result, add_remark, out);
	remarks_caution(&alone, &caution);
	if (caution.size)
		add_remark(out, "caution", buf_text(&caution));
	buf_printf(out, "</system-out>\n" SUITE_CLOSING);
	out->failed |= cases.failed || caution.failed;
}

void report_junit(const struct gate_outcome *outcome, struct buf *out)
{
	buf_printf(out, JUNIT_OPENING);
	if (!outcome->count) {
		add_lone_case(outcome->suite, "reading", VERDICT_ERROR, outcome->error.message,
			      out);
		buf_printf(out, SUITE_CLOSING);
	}
	for (size_t i = 0; i < json_array_size(outcome->vanished); i++) {
		add_lone_case(json_string_value(json_array_get(outcome->vanished, i)), "measuring",
			      VERDICT_MEASURED, "vanished: the suite no longer has it", out);
		buf_printf(out, SUITE_CLOSING);
	}
	results_for_each(result, outcome)
		add_result(result, out);
	buf_printf(out, "</testsuites>\n");
}
