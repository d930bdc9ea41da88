#include "recorder/commands/gate/result.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const source_names[] = { "perf_event", "wait4", "clock", "valgrind" };
const char *const unit_names[] = { "count", "ns", "bytes" };
const char *const verdict_names[] = { "measured", "pass", "inconclusive", "regression", "error" };

void figure_done(struct figure *figure)
{
	free(figure->name);
	free(figure->event);
	free(figure->selector);
	free(figure->filter);
	free(figure->levels);
	free(figure->missing);
	free(figure->base.values);
	free(figure->now.values);
	function_costs_done(&figure->costs);
	function_costs_done(&figure->base_costs);
	growth_free(figure->growth);
	*figure = (struct figure){ 0 };
}

bool figure_same_event(const struct figure *a, const struct figure *b)
{
	return !strcmp(a->event, b->event) && !strcmp(a->filter ?: "", b->filter ?: "");
}

int figure_list_append(struct figure_list *figures, struct figure *figure, struct error *err)
{
	if (!figure->name || !figure->event || !figure->selector || !figure->levels ||
	    ARRAY_RESERVE(figures->items, figures->capacity, figures->count + 1) < 0)
		return error_no_memory(err);
	figures->items[figures->count++] = *figure;
	*figure = (struct figure){ 0 };
	return 0;
}

void figure_list_done(struct figure_list *figures)
{
	figures_for_each(figure, figures)
		figure_done(figure);
	free(figures->items);
	*figures = (struct figure_list){ 0 };
}

void result_note(struct gate_result *result, bool warning, const char *format, ...)
{
	AUTO_FREE char *text = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	if (!text ||
	    ARRAY_RESERVE(result->notes, result->note_capacity, result->note_count + 1) < 0) {
		result->out_of_memory = true;
		return;
	}
	for (size_t i = 0; i < result->note_count; i++)
		if (!strcmp(result->notes[i].text, text))
			return;
	result->notes[result->note_count++] = (struct note){ warning, TAKE(text) };
}

void conditions_done(struct conditions *conditions)
{
	for (size_t i = 0; i < CONDITION_COUNT; i++)
		free(TAKE(conditions->values[i]));
}

void result_fail(struct gate_result *result, const struct error *why)
{
	result->verdict = VERDICT_ERROR;
	result->error = *why;
}

enum gate_verdict outcome_verdict(const struct gate_outcome *outcome)
{
	enum gate_verdict worst = outcome->error.code ? VERDICT_ERROR : VERDICT_MEASURED;

	results_for_each(result, outcome)
		worst = MAX(worst, result->verdict);
	return worst;
}

const struct error *outcome_failure(const struct gate_outcome *outcome)
{
	if (outcome->error.code)
		return &outcome->error;
	return !outcome->suite && outcome->results->verdict == VERDICT_ERROR
		       ? &outcome->results->error
		       : NULL;
}

static void result_done(struct gate_result *result)
{
	conditions_done(&result->conditions);
	figure_list_done(&result->figures);
	for (size_t i = 0; i < result->note_count; i++)
		free(result->notes[i].text);
	free(result->notes);
}

void outcome_done(struct gate_outcome *outcome)
{
	results_for_each(result, outcome)
		result_done(result);
	free(outcome->results);
	json_decref(outcome->vanished);
}
