#include "recorder/commands/gate/remarks.h"

#include <string.h>

#include "recorder/commands/gate/wording.h"

#define CLEAR_RISE 10 /* percent, at the low end of the interval; a runner drifts by less */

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

void remarks_of_result(const struct gate_result *result, remark_fn *add, struct buf *out)
{
	add_missing(&result->figures, add, out);
	for (size_t i = 0; i < result->note_count; i++)
		add(out, result->notes[i].warning ? "warning" : "note", result->notes[i].text);
}

/* Makes a list of strings: each label, and then its text. */
static void collect(struct buf *out, const char *label, const char *text)
{
	buf_add(out, label, strlen(label) + 1);
	buf_add(out, text, strlen(text) + 1);
}

static size_t remark_size(const char *label)
{
	return strlen(label) + 1 + strlen(label + strlen(label) + 1) + 1;
}

#define collected_for_each(label, list)                                                     \
	for (const char *label = (const char *)(list)->data;                                \
	     !(list)->failed && label && label < (const char *)(list)->data + (list)->size; \
	     label += remark_size(label))

static bool has_remark(const struct buf *list, const char *wanted)
{
	collected_for_each(label, list)
		if (remark_size(label) == remark_size(wanted) &&
		    !memcmp(label, wanted, remark_size(label)))
			return true;
	return false;
}

/* Makes the remark if lists[owner] is the first that has it. */
static void add_shared(const struct gate_outcome *outcome, const struct buf *lists, size_t owner,
		       const char *label, remark_fn *add, struct buf *out)
{
	AUTO(buf_done) struct buf line = { 0 };
	size_t holders = 0;

	for (size_t i = 0; i < outcome->count; i++) {
		if (!has_remark(&lists[i], label))
			continue;
		if (i < owner)
			return;
		buf_printf(&line, "%s%s", holders++ ? ", " : "", outcome->results[i].name);
	}
	if (holders == outcome->count && holders > 1)
		buf_clear(&line);
	buf_printf(&line, "%s%s", line.size ? ": " : "", label + strlen(label) + 1);
	add(out, label, buf_text(&line));
	out->failed |= line.failed;
}

static void collect_all(const struct gate_result *result, struct buf *list)
{
	AUTO(buf_done) struct buf hint = { 0 };

	if (result->is_new)
		collect(list, "new", "there is nothing to compare with yet");
	remarks_of_result(result, collect, list);
	if (result->verdict != VERDICT_ERROR)
		return;
	collect(list, "error", result->error.message);
	wording_hint(&result->error, &hint);
	if (hint.size)
		collect(list, "hint", buf_text(&hint));
}

void remarks_of_outcome(const struct gate_outcome *outcome, remark_fn *add, struct buf *out)
{
	if (!outcome->suite) {
		remarks_of_result(outcome->results, add, out);
		return;
	}

	AUTO_FREE struct buf *lists = calloc(outcome->count + 1, sizeof(*lists));

	out->failed |= !lists;
	for (size_t i = 0; lists && i < outcome->count; i++)
		collect_all(&outcome->results[i], &lists[i]);
	for (size_t i = 0; lists && i < outcome->count; i++)
		collected_for_each(label, &lists[i])
			add_shared(outcome, lists, i, label, add, out);
	for (size_t i = 0; lists && i < outcome->count; i++) {
		out->failed |= lists[i].failed;
		buf_done(&lists[i]);
	}
	for (size_t i = 0; i < json_array_size(outcome->vanished); i++)
		add(out, "vanished", json_string_value(json_array_get(outcome->vanished, i)));
}

bool result_checks_cpu(const struct gate_result *result)
{
	bool for_later = !result->baseline && !result->versus &&
			 (result->saved || result->verdict == VERDICT_MEASURED);

	figures_for_each(figure, &result->figures)
		if (figure->cpu_work && !figure->missing &&
		    (figure_is_checked(figure) || (for_later && !figure->noisy)))
			return result->verdict != VERDICT_ERROR;
	return false;
}

static void add_blind(const struct gate_outcome *outcome, struct buf *out)
{
	AUTO(buf_done) struct buf names = { 0 };
	bool stored = false;
	size_t count = 0;

	results_for_each(result, outcome) {
		if (result->verdict == VERDICT_ERROR || result_checks_cpu(result))
			continue;
		buf_printf(&names, "%s%s", count++ ? ", " : " in ", result->name);
		stored |= result->baseline != NULL;
	}
	if (count)
		buf_printf(out, "CPU regressions are not being checked%s: add --source valgrind%s",
			   count < outcome->count ? buf_text(&names) : "",
			   stored ? ", and save the baseline with it" : "");
	out->failed |= names.failed;
}

void remarks_caution(const struct gate_outcome *outcome, struct buf *out)
{
	size_t start = out->size;

	add_blind(outcome, out);
	results_for_each(result, outcome) {
		figures_for_each(figure, &result->figures) {
			if (result->verdict == VERDICT_ERROR || figure->unit != UNIT_NS ||
			    !figure_is_compared(figure) || figure_is_gated(figure) ||
			    figure->change.low <= CLEAR_RISE)
				continue;
			buf_printf(out, "%s%s%s%s has clearly risen (",
				   out->size > start ? "; " : "", figure->name,
				   outcome->suite ? " of " : "",
				   outcome->suite ? result->name : "");
			wording_cell((struct table_row){ result, figure }, COLUMN_CHANGE, out);
			buf_printf(out, ") and is not gated");
		}
	}
}
