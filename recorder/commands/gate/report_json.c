/* The result for programs. docs/ci.md describes the fields. */
#include <math.h>

#include "common/json_edit.h"
#include "recorder/commands/gate/conditions.h"
#include "recorder/commands/gate/remarks.h"
#include "recorder/commands/gate/report.h"

#define REPORT_VERSION 1

json_t *number_to_json(double value)
{
	if (!isfinite(value))
		return json_null();
	return value == floor(value) && fabs(value) < 0x1p63 ? json_integer((json_int_t)value)
							     : json_real(value);
}

json_t *series_to_json(const struct series *series)
{
	json_t *values = json_array();

	for (size_t i = 0; i < series->count; i++)
		json_append(&values, json_count(series->values[i]));
	return values;
}

static json_t *side_to_json(const struct series *series)
{
	if (!series->count)
		return json_null();
	return JSON_OBJECT({ "median", number_to_json(series_median(series)) },
			   { "values", series_to_json(series) }, );
}

static json_t *change_to_json(const struct figure *figure)
{
	const struct change *change = &figure->change;

	if (!figure_is_compared(figure))
		return json_null();
	return JSON_OBJECT(
		{ "unit", json_string(change->percent ? "percent" : unit_names[figure->unit]) },
		{ "estimate", number_to_json(change->estimate) },
		{ "low", number_to_json(change->low) }, { "high", number_to_json(change->high) },
		{ "allowed",
		  number_to_json(figure_is_gated(figure) ? figure->increase.amount : NAN) }, );
}

static json_t *figure_to_json(const struct figure *figure)
{
	return JSON_OBJECT({ "name", json_text(figure->name) },
			   { "event", json_text(figure->event) },
			   { "filter", json_text(figure->filter) },
			   { "source", json_string(source_names[figure->source]) },
			   { "levels", json_text(figure->levels) },
			   { "unit", json_string(unit_names[figure->unit]) },
			   { "noisy", json_boolean(figure->noisy) },
			   { "verdict", json_string(verdict_names[figure->verdict]) },
			   { "change", change_to_json(figure) },
			   { "limit", figure->limited ? json_count(figure->limit) : json_null() },
			   { "runs_over_limit", json_count(figure->runs_over_limit) },
			   { "explanation", growth_to_json(figure->growth) },
			   { "baseline", side_to_json(&figure->base) },
			   { "now", side_to_json(&figure->now) }, );
}

static json_t *notes_to_json(const struct gate_result *result, bool warnings)
{
	json_t *notes = json_array();

	for (size_t i = 0; i < result->note_count; i++)
		if (result->notes[i].warning == warnings)
			json_append(&notes, json_text(result->notes[i].text));
	return notes;
}

static json_t *error_to_json(const struct error *error)
{
	if (!error->code)
		return json_null();
	return JSON_OBJECT({ "message", json_text(error->message) },
			   { "hint", json_text(error->hint) }, );
}

static json_t *caution_to_json(const struct gate_outcome *outcome)
{
	AUTO(buf_done) struct buf caution = { 0 };

	remarks_caution(outcome, &caution);
	return caution.failed ? NULL : json_text(caution.size ? buf_text(&caution) : NULL);
}

static json_t *result_to_json(const struct gate_result *result)
{
	struct gate_outcome alone = outcome_of_one(result);
	json_t *figures = json_array(), *missing = json_array();

	figures_for_each(figure, &result->figures) {
		if (figure->missing)
			json_append(&missing,
				    JSON_OBJECT({ "name", json_text(figure->name) },
						{ "reason", json_text(figure->missing) }, ));
		else if (result->verdict != VERDICT_ERROR)
			json_append(&figures, figure_to_json(figure));
	}
	return JSON_OBJECT(
		{ "version", json_integer(REPORT_VERSION) }, { "name", json_text(result->name) },
		{ "verdict", json_string(verdict_names[result->verdict]) },
		{ "error", error_to_json(&result->error) },
		{ "baseline", json_text(result->baseline) },
		{ "versus", json_text(result->versus) }, { "saved", json_text(result->saved) },
		{ "runs", json_count(result->runs) },
		{ "confidence", number_to_json(result->risk > 0 ? 1 - 2 * result->risk : NAN) },
		{ "conditions", conditions_to_json(&result->conditions) }, { "figures", figures },
		{ "missing", missing }, { "warnings", notes_to_json(result, true) },
		{ "notes", notes_to_json(result, false) },
		{ "cpu_checked", json_boolean(result_checks_cpu(result)) },
		{ "caution", caution_to_json(&alone) }, );
}

json_t *report_json(const struct gate_outcome *outcome)
{
	if (!outcome->suite)
		return result_to_json(outcome->results);

	json_t *benchmarks = json_array(), *added = json_array();

	results_for_each(result, outcome) {
		json_append(&benchmarks, result_to_json(result));
		if (result->is_new)
			json_append(&added, json_text(result->name));
	}
	return JSON_OBJECT(
		{ "version", json_integer(REPORT_VERSION) }, { "suite", json_text(outcome->suite) },
		{ "verdict", json_string(verdict_names[outcome_verdict(outcome)]) },
		{ "error", error_to_json(&outcome->error) },
		{ "baseline", json_text(outcome->baseline) },
		{ "versus", json_text(outcome->versus) }, { "benchmarks", benchmarks },
		{ "new", added }, { "vanished", json_incref(outcome->vanished) ?: json_array() },
		{ "caution", caution_to_json(outcome) }, );
}

bool report_is_json(json_t *document)
{
	return json_object_get(document, "version") && json_object_get(document, "verdict") &&
	       json_object_get(document, "versus");
}
