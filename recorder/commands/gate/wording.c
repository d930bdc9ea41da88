#include "recorder/commands/gate/wording.h"

#include <math.h>
#include <string.h>

#include "common/units.h"

static const char *const titles[COLUMN_COUNT] = { "benchmark", "event",    "baseline", "now",
						  "change",    "interval", "allowed",  "verdict" };

bool column_is_shown(const struct gate_outcome *outcome, enum column column)
{
	bool compared = false, is_new = false;

	results_for_each(result, outcome) {
		compared |= result->baseline || result->versus;
		is_new |= result->is_new;
	}
	if (column == COLUMN_BENCHMARK)
		return outcome->suite;
	if (column == COLUMN_NAME || column == COLUMN_NOW)
		return true;
	if (column == COLUMN_ALLOWED || column == COLUMN_VERDICT)
		return outcome_verdict(outcome) != VERDICT_MEASURED || is_new;
	return compared;
}

static bool has_row(const struct gate_outcome *outcome, const struct figure *figure)
{
	return !figure->missing &&
	       (!outcome->suite || !figure->noisy || figure->named || figure_is_checked(figure));
}

bool table_next_row(const struct gate_outcome *outcome, struct table_row *row)
{
	const struct gate_result *result = row->result ?: outcome->results;

	for (; result < outcome->results + outcome->count; result++) {
		const struct figure_list *figures = &result->figures;

		if (result->verdict == VERDICT_ERROR && result != row->result) {
			*row = (struct table_row){ result };
			return true;
		}
		if (result->verdict == VERDICT_ERROR)
			continue;
		for (size_t i = result == row->result ? (size_t)(row->figure - figures->items) + 1
						      : 0;
		     i < figures->count; i++) {
			if (has_row(outcome, &figures->items[i])) {
				*row = (struct table_row){ result, &figures->items[i] };
				return true;
			}
		}
	}
	return false;
}

enum gate_verdict row_verdict(struct table_row row)
{
	return row.figure ? row.figure->verdict : row.result ? VERDICT_ERROR : VERDICT_MEASURED;
}

static void add_value(struct buf *out, double value, enum figure_unit unit)
{
	uint64_t whole = value < 0x1p64 ? (uint64_t)round(value) : UINT64_MAX;

	if (unit == UNIT_BYTES)
		buf_printf(out, "%s", format_size(whole).text);
	else if (unit == UNIT_EVENTS)
		buf_printf(out, "%s", format_count(whole).text);
	else if (whole < 1000)
		buf_printf(out, "%.0f ns", value);
	else if (whole < NS_PER_MS)
		buf_printf(out, "%.0f us", value / 1000);
	else if (whole < NS_PER_SEC)
		buf_printf(out, "%.2f ms", value / NS_PER_MS);
	else
		buf_printf(out, "%.3f s", value / NS_PER_SEC);
}

static void add_change(struct buf *out, double change, const struct figure *figure)
{
	double size = fabs(change);

	buf_printf(out, "%s", change > 0 ? "+" : change < 0 ? "-" : "");
	if (!figure->change.percent)
		add_value(out, size, figure->unit);
	else if (isinf(change))
		buf_printf(out, "inf%%");
	else
		buf_printf(out, "%.*f%%", size == 0 ? 0 : size < 0.1 ? 4 : size < 10 ? 2 : 1, size);
}

static void add_interval(struct buf *out, const struct figure *figure)
{
	if (!figure->change.bounded) {
		buf_printf(out, "too few runs");
		return;
	}
	add_change(out, figure->change.low, figure);
	buf_printf(out, " to ");
	add_change(out, figure->change.high, figure);
}

static void add_increase(struct buf *out, const struct figure *figure)
{
	buf_printf(out, "+");
	if (figure->increase.percent)
		buf_printf(out, "%.10g%%", figure->increase.amount);
	else
		add_value(out, figure->increase.amount, figure->unit);
}

static void add_allowed(struct buf *out, const struct figure *figure)
{
	if (figure_is_gated(figure))
		add_increase(out, figure);
	if (figure->limited) {
		buf_printf(out, "%smax ", figure_is_gated(figure) ? ", " : "");
		add_value(out, (double)figure->limit, figure->unit);
	}
}

static void add_cell(const struct figure *figure, enum column column, struct buf *out)
{
	if (column == COLUMN_NAME)
		buf_printf(out, "%s", figure->name);
	else if (column == COLUMN_NOW)
		add_value(out, series_median(&figure->now), figure->unit);
	else if (column == COLUMN_ALLOWED)
		add_allowed(out, figure);
	else if (column == COLUMN_VERDICT && figure->runs_over_limit)
		buf_printf(out, "over the limit");
	else if (column == COLUMN_VERDICT)
		buf_printf(out, "%s",
			   figure->verdict ? verdict_names[figure->verdict] : "not gated");
	else if (!figure_is_compared(figure))
		return;
	else if (column == COLUMN_BASE)
		add_value(out, series_median(&figure->base), figure->unit);
	else if (column == COLUMN_CHANGE)
		add_change(out, figure->change.estimate, figure);
	else
		add_interval(out, figure);
}

void wording_cell(struct table_row row, enum column column, struct buf *out)
{
	if (!row.result)
		buf_printf(out, "%s", titles[column]);
	else if (column == COLUMN_BENCHMARK)
		buf_printf(out, "%s", row.result->name);
	else if (column == COLUMN_VERDICT && !row.figure)
		buf_printf(out, "error");
	else if (column == COLUMN_VERDICT && row.result->is_new && !row.figure->verdict)
		buf_printf(out, "new");
	else if (row.figure)
		add_cell(row.figure, column, out);
}

void wording_subject(const struct gate_outcome *outcome, struct buf *out)
{
	const struct gate_result *result = outcome->results;

	if (outcome->suite) {
		buf_printf(out, "%s: %zu benchmark%s", outcome->suite, outcome->count,
			   outcome->count == 1 ? "" : "s");
		if (outcome->baseline || outcome->versus)
			buf_printf(out, ", against %s", outcome->baseline ?: outcome->versus);
		return;
	}
	buf_printf(out, "%s: medians of %zu run%s", result->conditions.values[CONDITION_COMMAND],
		   result->runs, result->runs == 1 ? "" : "s");
	if (result->conditions.values[CONDITION_REGION])
		buf_printf(out, " with %s", result->conditions.values[CONDITION_REGION]);
	if (result->versus)
		buf_printf(out, ", in turns with %s", result->versus);
	if (result->baseline)
		buf_printf(out, ", against '%s' in %s", result->name, result->baseline);
}

void wording_finding(const struct figure *figure, struct buf *out)
{
	buf_printf(out, "%s ", figure->name);
	if (figure->runs_over_limit) {
		buf_printf(out, "was over its limit of ");
		add_value(out, (double)figure->limit, figure->unit);
		buf_printf(out, " in %zu of %zu runs, and reached ", figure->runs_over_limit,
			   figure->now.count);
		add_value(out, (double)series_highest(&figure->now), figure->unit);
		return;
	}
	if (figure_is_compared(figure)) {
		buf_printf(out, "went from ");
		add_cell(figure, COLUMN_BASE, out);
	}
	buf_printf(out, figure_is_compared(figure) ? " to " : "is ");
	add_cell(figure, COLUMN_NOW, out);
	if (figure_is_gated(figure)) {
		buf_printf(out, " (");
		if (figure->change.low == figure->change.high)
			add_change(out, figure->change.low, figure);
		else
			add_interval(out, figure);
		buf_printf(out, "), where ");
		add_increase(out, figure);
		buf_printf(out, " is allowed");
	}
}

static void add_findings(const struct gate_outcome *outcome, struct buf *out)
{
	const char *joint = "";

	results_for_each(result, outcome) {
		if (result->verdict == VERDICT_ERROR) {
			buf_printf(out, "%s%s could not be measured", joint, result->name);
			joint = "; ";
			continue;
		}
		figures_for_each(figure, &result->figures) {
			if (figure->missing || figure->verdict != result->verdict ||
			    figure->verdict <= VERDICT_PASS)
				continue;
			buf_printf(out, "%s", joint);
			if (outcome->suite)
				buf_printf(out, "in %s, ", result->name);
			wording_finding(figure, out);
			joint = "; ";
		}
	}
}

void wording_conclusion(const struct gate_outcome *outcome, struct buf *out)
{
	enum gate_verdict verdict = outcome_verdict(outcome);
	const struct gate_result *saved = NULL;
	size_t saved_count = 0;

	if (outcome_failure(outcome))
		buf_printf(out, "%s", outcome_failure(outcome)->message);
	else if (verdict == VERDICT_MEASURED)
		buf_printf(out, "nothing was compared or limited");
	else if (verdict == VERDICT_PASS)
		buf_printf(out, "every gated figure is within what is allowed");
	else
		add_findings(outcome, out);
	results_for_each(result, outcome) {
		saved = result->saved ? result : saved;
		saved_count += result->saved != NULL;
	}
	if (saved && outcome->suite)
		buf_printf(out, "; saved %zu of %zu in %s", saved_count, outcome->count,
			   saved->saved);
	else if (saved)
		buf_printf(out, "; saved as '%s' in %s", saved->name, saved->saved);
}

void wording_hint(const struct error *error, struct buf *out)
{
	for (const char *line = error->hint; *(line += strspn(line, " \n"));) {
		int length = (int)strcspn(line, "\n");
		const char *joint = !out->size ? "" : out->data[out->size - 1] == ':' ? " " : "; ";

		buf_printf(out, "%s%.*s", joint, length, line);
		line += length;
	}
}
