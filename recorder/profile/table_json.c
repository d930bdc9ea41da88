/* The table as JSON. docs/profile.md lists the members. */
#include <string.h>

#include "common/json_edit.h"
#include "recorder/profile/event_names.h"
#include "recorder/profile/slices.h"

static json_t *samples_taken(const struct profile *profile, const struct profile_event *event,
			     uint64_t count)
{
	return profile->compact || event->has_waits ? json_null() : json_count(count);
}

static json_t *describe_states(const struct weights *weights)
{
	json_t *object = json_object();

	for (enum task_state state = 0; state < STATE_COUNT; state++)
		json_set(&object, state_names[state], json_count(weights->states[state]));
	return object;
}

static json_t *describe_row(const struct view *view, const struct event_pair *pair,
			    const struct row *row)
{
	enum grouping by = view->by;
	const struct label *label = row->label;
	uint64_t whole = pair->now->weight;
	bool has_self = view->form != FORM_CALLERS;
	size_t length = by <= BY_LINE ? unmarked_length(label->name) : strlen(label->name);
	AUTO_FREE char *name = strndup(label->name, length);
	json_t *object = name ? JSON_OBJECT({ "name", json_text(name) }, ) : NULL;

	if (label->name[length])
		json_set(&object, "inlined", json_true());
	if (by <= BY_FILE)
		json_set(&object, "file", json_text(*label->detail ? label->detail : NULL));
	else if (by == BY_CONTAINER)
		json_set(&object, "id", json_text(*label->detail ? label->detail : NULL));
	else if (*label->detail)
		json_set(&object, by == BY_PROCESS ? "pid" : "tid",
			 json_integer(strtol(label->detail, NULL, 10)));
	json_set(&object, "total", json_count(row->now.total));
	if (has_self)
		json_set(&object, "self", json_count(row->now.self));
	json_set(&object, "total_percent", json_real(percent_of((double)row->now.total, whole)));
	if (has_self)
		json_set(&object, "self_percent",
			 json_real(percent_of((double)row->now.self, whole)));
	if (view->form == FORM_ROWS)
		json_set(&object, "samples", samples_taken(view->profile, pair->now, row->samples));
	else if (view->form != FORM_TIMELINE)
		json_set(&object, "depth", json_count(row->depth));
	if (pair->now->is_wall)
		json_set(&object, "states", describe_states(&row->now));
	if (!pair->base)
		return object;
	json_set(&object, "base_total", json_count(row->base.total));
	if (has_self)
		json_set(&object, "base_self", json_count(row->base.self));
	if (pair->now->is_wall)
		json_set(&object, "base_states", describe_states(&row->base));
	json_set(&object, "total_change",
		 json_real(pair_change(pair, row->base.total, row->now.total)));
	if (has_self)
		json_set(&object, "self_change",
			 json_real(pair_change(pair, row->base.self, row->now.self)));
	return object;
}

static json_t *describe_rows(const struct view *view, const struct event_pair *pair)
{
	AUTO(rows_done) struct rows rows = { 0 };
	json_t *array = rows_of_view(&rows, view, pair) < 0 ? NULL : json_array();

	for (size_t i = 0; i < rows.count; i++)
		json_append(&array, describe_row(view, pair, &rows.items[i]));
	return array;
}

static json_t *describe_timeline(const struct view *view, const struct profile_event *event)
{
	AUTO(slices_done) struct slices slices = { 0 };
	json_t *array = slices_make(&slices, view, event) < 0 ? NULL : json_array();

	for (size_t i = 0; i < slices.count; i++) {
		const struct slice *slice = &slices.items[i];
		struct profile_event part = profile_event_like(event);
		struct event_pair pair = { view->profile->labels, &part };

		part.weight = slice->weight;
		json_append(&array,
			    JSON_OBJECT({ "time", json_string(format_slice(view->profile,
									   slice->from, view->slice)
								      .text) },
					{ "weight", json_count(slice->weight) },
					{ "top", slice->top.label
							 ? describe_row(view, &pair, &slice->top)
							 : json_null() }, ));
	}
	return array;
}

static json_t *describe_unknowns(const struct event_pair *pair)
{
	struct unknowns unknowns;
	json_t *object = unknowns_find(&unknowns, pair) < 0 ? NULL : json_object();

	for (enum unknown_cause cause = 0; cause < UNKNOWN_CAUSES; cause++)
		if (unknowns.causes[cause].weight)
			json_set(&object, unknown_wordings[cause].key,
				 json_count(unknowns.causes[cause].weight));
	return object;
}

static json_t *describe_event(const struct view *view, const struct profile_event *event)
{
	static const char *const keys[] = { [FORM_ROWS] = "rows",
					    [FORM_CALLERS] = "callers",
					    [FORM_CALLEES] = "callees",
					    [FORM_TIMELINE] = "timeline" };
	struct event_pair pair = pair_event(view, event);

	return JSON_OBJECT(
		{ "name", json_text(event->name) },
		{ "unit", json_string(event->in_ns ? "ns" : "events") },
		{ "samples", samples_taken(view->profile, event, event->samples) },
		{ "weight", json_count(event->weight) },
		{ "base_weight", pair.base ? json_count(pair.base->weight) : json_null() },
		{ "unknown", describe_unknowns(&pair) },
		{ keys[view->form], view->form == FORM_TIMELINE ? describe_timeline(view, event)
								: describe_rows(view, &pair) }, );
}

static json_t *describe_trouble(const struct profile *profile)
{
	json_t *warnings = json_array();

	for (const char *text = NULL; (text = profile_next_warning(profile, text));)
		json_append(&warnings, json_text(text));
	return JSON_OBJECT({ "compact", json_boolean(profile->compact) },
			   { "lost", json_count(profile->lost) },
			   { "throttles", json_count(profile->throttles) },
			   { "malformed", json_count(profile->malformed) },
			   { "warnings", warnings }, );
}

json_t *view_as_json(const struct view *view)
{
	const struct profile *profile = view->profile;
	json_t *document = describe_trouble(profile), *events = json_array();

	for (size_t i = 0; i < profile->event_count; i++)
		if (event_is_chosen(view->event, profile->events[i]->name))
			json_append(&events, describe_event(view, profile->events[i]));
	json_set(&document, "base", view->base ? describe_trouble(view->base) : json_null());
	json_set(&document, "files",
		 JSON_OBJECT({ "read", json_count(profile->files_read) },
			     { "skipped", json_count(profile->files_skipped) },
			     { "bad", json_count(profile->files_bad) }, ));
	json_set(&document, "by", json_string(grouping_names[view->by]));
	json_set(&document, "events", events);
	return document;
}
