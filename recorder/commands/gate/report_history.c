/* The figures for the services that keep a history. A benchmark that failed has none. */
#include <string.h>

#include "recorder/commands/gate/report.h"

#define EXTRA_OPENING "lrec gate: "

json_t *report_bencher(const struct gate_outcome *outcome)
{
	json_t *benchmarks = json_object();

	results_for_each(result, outcome) {
		if (result->verdict == VERDICT_ERROR)
			continue;

		json_t *measures = json_object();
		json_auto_t *name = json_text(result->name);

		figures_for_each(figure, &result->figures) {
			const struct series *now = &figure->now;
			json_auto_t *key = json_text(figure->name);

			if (!figure->missing)
				json_set(&measures, json_string_value(key),
					 JSON_OBJECT(
						 { "value", number_to_json(series_median(now)) },
						 { "lower_value", json_count(series_lowest(now)) },
						 { "upper_value",
						   json_count(series_highest(now)) }, ));
		}
		json_set(&benchmarks, json_string_value(name), measures);
	}
	return benchmarks;
}

static json_t *github_entry(const struct gate_result *result, const struct figure *figure)
{
	AUTO(buf_done) struct buf name = { 0 };
	const struct series *now = &figure->now;
	double median = series_median(now);
	double spread =
		MAX((double)series_highest(now) - median, median - (double)series_lowest(now));

	buf_printf(&name, "%s: %s", result->name, figure->name);
	return JSON_OBJECT({ "name", name.failed ? NULL : json_text(buf_text(&name)) },
			   { "unit", json_string(unit_names[figure->unit]) },
			   { "value", number_to_json(median) },
			   { "range", json_sprintf("\u00b1 %.0f", spread) },
			   { "extra", json_sprintf(EXTRA_OPENING "median of %zu, from %s",
						   now->count, source_names[figure->source]) }, );
}

json_t *report_github(const struct gate_outcome *outcome)
{
	json_t *entries = json_array();

	results_for_each(result, outcome)
		figures_for_each(figure, &result->figures)
			if (result->verdict != VERDICT_ERROR && !figure->missing)
				json_append(&entries, github_entry(result, figure));
	return entries;
}

/* The format has no place for its maker's name, but every gate measures these. */
bool report_is_bencher(json_t *document)
{
	json_t *first = json_object_iter_value(json_object_iter(document));

	return json_object_get(json_object_get(first, "peak-rss"), "upper_value") &&
	       json_object_get(first, "cpu-time");
}

bool report_is_github(json_t *document)
{
	const char *extra =
		json_string_value(json_object_get(json_array_get(document, 0), "extra"));

	return extra && !strncmp(extra, EXTRA_OPENING, strlen(EXTRA_OPENING));
}
