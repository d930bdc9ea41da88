/* The result for a job summary or a pull request's comment. */
#include <string.h>

#include "common/text.h"
#include "recorder/commands/gate/remarks.h"
#include "recorder/commands/gate/report.h"
#include "recorder/commands/gate/wording.h"

/* Keeps markup, HTML, maths and a table's bars as text. */
static void add_text(struct buf *out, const char *text)
{
	AUTO(buf_done) struct buf printable = { 0 };

	text_add_printable(&printable, text);
	for (const char *at = buf_text(&printable); *at; at++) {
		if (strchr("<>&", *at))
			buf_printf(out, "&#%d;", *at);
		else if (*at == '@') /* forges notify whoever follows it, even when it is escaped */
			buf_printf(out, "@&#8203;");
		else
			buf_printf(out, "%s%c", strchr("\\`*_[]|~#$!", *at) ? "\\" : "", *at);
	}
	out->failed |= printable.failed;
}

static void add_row(const struct gate_outcome *outcome, struct table_row row, struct buf *out)
{
	for (enum column column = 0; column < COLUMN_COUNT; column++) {
		AUTO(buf_done) struct buf cell = { 0 };
		bool strong = column == COLUMN_VERDICT && row_verdict(row) > VERDICT_PASS;

		if (!column_is_shown(outcome, column))
			continue;
		wording_cell(row, column, &cell);
		buf_printf(out, "| %s", strong ? "**" : "");
		add_text(out, buf_text(&cell));
		buf_printf(out, "%s ", strong ? "**" : "");
		out->failed |= cell.failed;
	}
	buf_printf(out, "|\n");
}

static void add_table(const struct gate_outcome *outcome, struct buf *out)
{
	AUTO(buf_done) struct buf subject = { 0 };

	wording_subject(outcome, &subject);
	buf_printf(out, "Ran ");
	add_text(out, buf_text(&subject));
	buf_printf(out, ".\n\n");
	add_row(outcome, (struct table_row){ 0 }, out);
	for (enum column column = 0; column < COLUMN_COUNT; column++)
		if (column_is_shown(outcome, column))
			buf_printf(out, "|%s", column_is_numeric(column) ? "--:" : ":--");
	buf_printf(out, "|\n");
	for (struct table_row row = { 0 }; table_next_row(outcome, &row);)
		add_row(outcome, row, out);
	buf_printf(out, "\n");
	for (struct table_row row = { 0 }; table_next_row(outcome, &row);) {
		if (!row.figure || !row.figure->growth)
			continue;
		if (outcome->suite) {
			buf_printf(out, "#### ");
			add_text(out, row.result->name);
			buf_printf(out, "\n\n");
		}
		growth_add_markdown(row.figure->growth, add_text, out);
	}
	out->failed |= subject.failed;
}

static void add_remark(struct buf *out, const char *label, const char *text)
{
	buf_printf(out, "- **%s:** ", label);
	add_text(out, text);
	buf_printf(out, "\n");
}

void report_markdown(const struct gate_outcome *outcome, struct buf *out)
{
	AUTO(buf_done) struct buf conclusion = { 0 };
	AUTO(buf_done) struct buf caution = { 0 };
	const struct error *failure = outcome_failure(outcome);
	const char *verdict = verdict_names[outcome_verdict(outcome)];

	buf_printf(out, MARKDOWN_OPENING);
	add_text(out, outcome->suite ?: outcome->results->name);
	buf_printf(out, ": %s\n\n", verdict);
	if (!failure)
		add_table(outcome, out);
	wording_conclusion(outcome, &conclusion);
	add_remark(out, verdict, buf_text(&conclusion));
	if (failure && *failure->hint)
		add_remark(out, "hint", failure->hint);
	if (!outcome->error.code)
		remarks_of_outcome(outcome, add_remark, out);
	remarks_caution(outcome, &caution);
	if (caution.size)
		add_remark(out, "caution", buf_text(&caution));
	/* So that another report can be appended. */
	buf_printf(out, "\n");
	out->failed |= conclusion.failed || caution.failed;
}
