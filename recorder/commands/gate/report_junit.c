/* The result as JUnit XML: a test case for each figure. A case fails or errs exactly when it would
 * make the exit status other than 0. */
#include <string.h>

#include "common/xml.h"
#include "recorder/commands/gate/report.h"
#include "recorder/commands/gate/wording.h"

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

void report_junit(const struct gate_result *result, struct buf *out)
{
	AUTO(buf_done) struct buf cases = { 0 };
	size_t counts[VERDICT_ERROR + 1] = { 0 };
	bool failed = result->verdict == VERDICT_ERROR;

	if (failed)
		add_case(result->name, "measuring", VERDICT_ERROR, result->error->message, &cases);
	else
		add_figures(result, counts, &cases);
	buf_printf(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
			"  <testsuite name=\"lrec gate: ");
	xml_add_text(out, result->name);
	buf_printf(out, "\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\">\n",
		   failed ? 1 : result->figures.count, counts[VERDICT_REGRESSION],
		   failed + counts[VERDICT_INCONCLUSIVE], counts[VERDICT_MEASURED]);
	buf_printf(out, "%s    <system-out>", buf_text(&cases));
	wording_remarks(result, add_remark, out);
	buf_printf(out, "</system-out>\n  </testsuite>\n</testsuites>\n");
	out->failed |= cases.failed;
}
