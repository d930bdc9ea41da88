#include "recorder/commands/gate/wording.h"

#include <math.h>
#include <string.h>

#include "common/units.h"

static const char *const titles[COLUMN_COUNT] = { "event",    "baseline", "now",    "change",
						  "interval", "allowed",  "verdict" };

bool column_is_shown(const struct gate_result *result, enum column column)
{
	bool compared = result->baseline || result->versus;

	if (column == COLUMN_NAME || column == COLUMN_NOW)
		return true;
	if (column == COLUMN_ALLOWED || column == COLUMN_VERDICT)
		return result->verdict != VERDICT_MEASURED;
	return compared;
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

void wording_cell(const struct figure *figure, enum column column, struct buf *out)
{
	if (!figure)
		buf_printf(out, "%s", titles[column]);
	else if (column == COLUMN_NAME)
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

void wording_subject(const struct gate_result *result, struct buf *out)
{
	buf_printf(out, "%s: medians of %zu run%s", result->conditions.values[CONDITION_COMMAND],
		   result->runs, result->runs == 1 ? "" : "s");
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
		wording_cell(figure, COLUMN_BASE, out);
	}
	buf_printf(out, figure_is_compared(figure) ? " to " : "is ");
	wording_cell(figure, COLUMN_NOW, out);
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

void wording_conclusion(const struct gate_result *result, struct buf *out)
{
	size_t start = out->size;

	if (result->verdict == VERDICT_ERROR) {
		buf_printf(out, "%s", result->error->message);
	} else if (result->verdict == VERDICT_MEASURED) {
		buf_printf(out, "nothing was compared or limited");
	} else if (result->verdict == VERDICT_PASS) {
		buf_printf(out, "every gated figure is within what is allowed");
	} else {
		figures_for_each(figure, &result->figures) {
			if (figure->missing || figure->verdict != result->verdict)
				continue;
			buf_printf(out, "%s", out->size > start ? "; " : "");
			wording_finding(figure, out);
		}
	}
	if (result->saved)
		buf_printf(out, "; saved as '%s' in %s", result->name, result->saved);
}

/* The cause, without the part of a refusal that repeats the event's name. */
static const char *cause_of(const struct figure *figure)
{
	static const char opening[] = "cannot open ";
	const char *colon = strstr(figure->missing, ": ");

	return colon && !strncmp(figure->missing, opening, strlen(opening)) ? colon + 2
									    : figure->missing;
}

/* Neighbours with one cause share a line. */
static void add_missing(const struct figure_list *figures, remark_fn *add, struct buf *out)
{
	AUTO(buf_done) struct buf line = { 0 };

	figures_for_each(figure, figures) {
		const struct figure *next = figure + 1;

		if (!figure->missing)
			continue;
		buf_printf(&line, "%s%s", line.size ? ", " : "", figure->name);
		if (next < figures->items + figures->count && next->missing &&
		    !strcmp(cause_of(next), cause_of(figure)))
			continue;
		buf_printf(&line, ": %s", cause_of(figure));
		add(out, "missing", buf_text(&line));
		out->failed |= line.failed;
		buf_clear(&line);
	}
}

void wording_remarks(const struct gate_result *result, remark_fn *add, struct buf *out)
{
	add_missing(&result->figures, add, out);
	for (size_t i = 0; i < result->note_count; i++)
		add(out, result->notes[i].warning ? "warning" : "note", result->notes[i].text);
}
