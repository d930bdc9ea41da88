/* The result as an aligned table. */
#include "common/text.h"
#include "recorder/commands/gate/remarks.h"
#include "recorder/commands/gate/report.h"
#include "recorder/commands/gate/wording.h"

#define GAP 2

static const char *const colours[VERDICT_ERROR + 1] = {
	[VERDICT_MEASURED] = "2",      [VERDICT_PASS] = "32",    [VERDICT_INCONCLUSIVE] = "33",
	[VERDICT_REGRESSION] = "1;31", [VERDICT_ERROR] = "1;31",
};

struct table {
	const struct gate_outcome *outcome;
	bool colour;
	size_t widths[COLUMN_COUNT];
	struct buf raw, cell;
};

static void table_done(struct table *table)
{
	buf_done(&table->raw);
	buf_done(&table->cell);
}

/* Leaves the text in table->cell, and returns its length in characters. */
static size_t make_cell(struct table *table, struct table_row row, enum column column)
{
	size_t width = 0;

	buf_clear(&table->raw);
	buf_clear(&table->cell);
	wording_cell(row, column, &table->raw);
	text_add_printable(&table->cell, buf_text(&table->raw));
	for (size_t i = 0; i < table->cell.size; i++)
		width += (table->cell.data[i] & 0xc0) != 0x80;
	return width;
}

static void widen(struct table *table, struct table_row row)
{
	for (enum column column = 0; column < COLUMN_COUNT; column++) {
		size_t width = make_cell(table, row, column);

		table->widths[column] = MAX(table->widths[column], width);
	}
}

static void add_verdict(const struct table *table, enum gate_verdict verdict, const char *text,
			struct buf *out)
{
	if (table->colour)
		buf_printf(out, "\033[%sm%s\033[0m", colours[verdict], text);
	else
		buf_printf(out, "%s", text);
}

static void add_row(struct table *table, struct table_row row, struct buf *out)
{
	int owed = 0; /* spaces, written only if something follows them */

	for (enum column column = 0; column < COLUMN_COUNT; column++) {
		if (!column_is_shown(table->outcome, column))
			continue;

		int slack = (int)(table->widths[column] - make_cell(table, row, column));

		buf_printf(out, "%*s", owed + GAP + (column_is_numeric(column) ? slack : 0), "");
		owed = column_is_numeric(column) ? 0 : slack;
		if (row.result && column == COLUMN_VERDICT)
			add_verdict(table, row_verdict(row), buf_text(&table->cell), out);
		else
			buf_printf(out, "%s", buf_text(&table->cell));
	}
	buf_printf(out, "\n");
}

static void add_remark(struct buf *out, const char *label, const char *text)
{
	buf_printf(out, "%s: ", label);
	text_add_printable(out, text);
	buf_printf(out, "\n");
}

static void add_growths(const struct gate_outcome *outcome, struct buf *out)
{
	for (struct table_row row = { 0 }; table_next_row(outcome, &row);) {
		if (!row.figure || !row.figure->growth)
			continue;
		if (outcome->suite) {
			text_add_printable(out, row.result->name);
			buf_printf(out, ": ");
		}
		growth_add_terminal(row.figure->growth, out);
	}
}

void report_terminal(const struct gate_outcome *outcome, bool colour, struct buf *out)
{
	AUTO(table_done) struct table table = { outcome, colour };
	AUTO(buf_done) struct buf line = { 0 };
	AUTO(buf_done) struct buf caution = { 0 };
	enum gate_verdict verdict = outcome_verdict(outcome);
	struct table_row row = { 0 };

	wording_subject(outcome, &line);
	text_add_printable(out, buf_text(&line));
	buf_printf(out, "\n\n");
	do
		widen(&table, row);
	while (table_next_row(outcome, &row));
	row = (struct table_row){ 0 };
	do
		add_row(&table, row, out);
	while (table_next_row(outcome, &row));
	buf_printf(out, "\n");
	add_growths(outcome, out);
	remarks_of_outcome(outcome, add_remark, out);
	add_verdict(&table, verdict, verdict_names[verdict], out);
	buf_clear(&line);
	wording_conclusion(outcome, &line);
	/* On the same line, since scripts take the verdict from the last. */
	remarks_caution(outcome, &caution);
	if (caution.size)
		buf_printf(&line, "; %s%s", verdict == VERDICT_PASS ? "but " : "",
			   buf_text(&caution));
	add_remark(out, "", buf_text(&line));
	out->failed |= line.failed || caution.failed || table.raw.failed || table.cell.failed;
}
