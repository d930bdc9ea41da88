/* The result for a job summary or a pull request's comment. */
#include <string.h>

#include "common/text.h"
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

static void add_row(const struct gate_result *result, const struct figure *figure, struct buf *out)
{
	for (enum column column = 0; column < COLUMN_COUNT; column++) {
		AUTO(buf_done) struct buf cell = { 0 };
		bool strong = figure && column == COLUMN_VERDICT && figure->verdict > VERDICT_PASS;

		if (!column_is_shown(result, column))
			continue;
		wording_cell(figure, column, &cell);
		buf_printf(out, "| %s", strong ? "**" : "");
		add_text(out, buf_text(&cell));
		buf_printf(out, "%s ", strong ? "**" : "");
		out->failed |= cell.failed;
	}
	buf_printf(out, "|\n");
}

static void add_table(const struct gate_result *result, struct buf *out)
{
	AUTO(buf_done) struct buf subject = { 0 };

	wording_subject(result, &subject);
	buf_printf(out, "Ran ");
	add_text(out, buf_text(&subject));
	buf_printf(out, ".\n\n");
	add_row(result, NULL, out);
	for (enum column column = 0; column < COLUMN_COUNT; column++)
		if (column_is_shown(result, column))
			buf_printf(out, "|%s", column_is_numeric(column) ? "--:" : ":--");
	buf_printf(out, "|\n");
	figures_for_each(figure, &result->figures)
		if (!figure->missing)
			add_row(result, figure, out);
	buf_printf(out, "\n");
	figures_for_each(figure, &result->figures)
		if (figure->growth)
			growth_add_markdown(figure->growth, add_text, out);
	out->failed |= subject.failed;
}

static void add_remark(struct buf *out, const char *label, const char *text)
{
	buf_printf(out, "- **%s:** ", label);
	add_text(out, text);
	buf_printf(out, "\n");
}

void report_markdown(const struct gate_result *result, struct buf *out)
{
	AUTO(buf_done) struct buf conclusion = { 0 };

	buf_printf(out, "### lrec gate, ");
	add_text(out, result->name);
	buf_printf(out, ": %s\n\n", verdict_names[result->verdict]);
	if (result->verdict != VERDICT_ERROR)
		add_table(result, out);
	wording_conclusion(result, &conclusion);
	add_remark(out, verdict_names[result->verdict], buf_text(&conclusion));
	if (result->verdict == VERDICT_ERROR && *result->error->hint)
		add_remark(out, "hint", result->error->hint);
	wording_remarks(result, add_remark, out);
	/* So that another report can be appended. */
	buf_printf(out, "\n");
	out->failed |= conclusion.failed;
}
