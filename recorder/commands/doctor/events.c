/* lrec events: tries each event that has a name on this host. */
#include <fnmatch.h>
#include <string.h>

#include "common/json.h"
#include "common/notice.h"
#include "common/text.h"
#include "recorder/cli/option.h"
#include "recorder/commands/doctor/doctor.h"
#include "recorder/counters/counter.h"
#include "recorder/events/catalog.h"

#define EXIT_NONE_OPENS 1

struct events_options {
	bool json;
};

static const struct option_spec specs[] = {
	{ 0, "json", NULL, option_flag, offsetof(struct events_options, json), "print JSON" },
};

static const struct option_group group = { "Options", specs, ARRAY_SIZE(specs) };

static const struct option_table table = {
	.command = "lrec events",
	.synopsis = "[OPTIONS] [PATTERN]",
	.about = "Lists the events that open here, and whether each can be sampled or only "
		 "counted.\n"
		 "PATTERN is a part of a name, or a glob for the whole of it.",
	.notes = "Exit status: 0; 1 if no event that matches opens.",
	.sections = &(const struct option_section){ &group, 0 },
	.section_count = 1,
};

struct ability {
	bool opens;
	struct counter_trial trial;
};

struct event_survey {
	const char *pattern;
	json_t *rows;
	struct error refusal; /* of the first match that did not open */
	bool tried_tracepoint;
	struct ability tracepoint;
};

static bool matches(const char *pattern, const char *name)
{
	if (!name || !pattern)
		return name;
	return strpbrk(pattern, "*?[") ? !fnmatch(pattern, name, FNM_CASEFOLD)
				       : !!strcasestr(name, pattern);
}

static struct ability find_ability(struct event_survey *survey, const char *name)
{
	static const struct counter_trial best_first[] = {
		{ .samples = true },
		{ .samples = true, .whole_cpu = true },
		{ .samples = false },
		{ .samples = false, .whole_cpu = true },
	};
	struct error failure = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(best_first) && failure.code != ENOENT; i++) {
		struct ability ability = { true, best_first[i] };

		if (counter_try_named(name, &ability.trial, &failure) == 0)
			return ability;
		if (!survey->refusal.code)
			survey->refusal = failure;
	}
	return (struct ability){ 0 };
}

static const char *kind_name(enum catalog_kind kind)
{
	static const char *const names[] = { "hardware", "software", "cache", "pmu", "tracepoint" };

	return names[__builtin_ctz(kind)];
}

static int visit(void *context, const struct catalog_entry *entry)
{
	struct event_survey *survey = context;
	bool tracepoint = entry->kind == CATALOG_TRACEPOINT;

	if (!matches(survey->pattern, entry->name) && !matches(survey->pattern, entry->alias))
		return 0;

	/* Closing a tracepoint takes tens of milliseconds, and there are thousands. They all need
	 * the same privilege, so the first speaks for the rest. */
	struct ability ability = tracepoint && survey->tried_tracepoint
					 ? survey->tracepoint
					 : find_ability(survey, entry->name);

	if (tracepoint) {
		survey->tried_tracepoint = true;
		survey->tracepoint = ability;
	}
	if (!ability.opens)
		return 0;

	json_t *row = json_pack("{so so ss sb sb sb so}", "name", json_text(entry->name), "alias",
				json_text(entry->alias), "kind", kind_name(entry->kind), "sampled",
				ability.trial.samples, "user_only",
				!!(ability.trial.fallbacks & FALLBACK_USER_ONLY), "whole_cpus_only",
				ability.trial.whole_cpu, "cannot_fire",
				json_text(ability.trial.why_silent));

	return json_array_append_new(survey->rows, row) < 0 ? -ENOMEM : 0;
}

static void print_row(const json_t *row)
{
	AUTO(buf_done) struct buf name = { 0 };

	text_add_printable(&name, json_string_value(json_object_get(row, "name")));
	printf("%-44s %-11s %s%s%s%s\n", buf_text(&name),
	       json_string_value(json_object_get(row, "kind")),
	       json_is_true(json_object_get(row, "sampled")) ? "sampled" : "counted only",
	       json_is_true(json_object_get(row, "user_only")) ? ", in user space" : "",
	       json_is_true(json_object_get(row, "whole_cpus_only")) ? ", with -a or -C" : "",
	       json_is_string(json_object_get(row, "cannot_fire")) ? ", but cannot fire" : "");
}

static int survey_events(struct event_survey *survey, struct error *err)
{
	struct error tracefs = { 0 };
	int rc = catalog_for_each(&(struct plan_scope){ 0 }, CATALOG_ALL, visit, survey, &tracefs);

	if (rc == -ENOMEM)
		return error_no_memory(err);
	if (rc < 0 && !survey->refusal.code && !json_array_size(survey->rows) &&
	    strchr(survey->pattern ?: "", ':'))
		survey->refusal = tracefs;
	else if (rc < 0 &&
		 (!survey->pattern || (!json_array_size(survey->rows) && !survey->refusal.code)))
		notice("tracepoints are not listed: %s; see 'lrec doctor'", tracefs.message);
	return 0;
}

static void survey_done(struct event_survey *survey)
{
	json_decref(survey->rows);
}

int events_main(int argc, char **argv, struct error *err)
{
	struct events_options options = { 0 };
	int first;
	int rc = options_parse(&table, &options, argc, argv, &first, err);

	if (rc)
		return MIN(rc, 0);
	if (argc - first > 1)
		return error_usage(err,
				   "events takes one pattern; quote it to keep it from the shell");

	AUTO(survey_done)
	struct event_survey survey = { .pattern = argv[first], .rows = json_array() };

	TRY(survey_events(&survey, err));
	if (options.json)
		TRY(json_save("-", json_pack("{si sO}", "version", 1, "events", survey.rows), err));
	for (size_t i = 0; !options.json && i < json_array_size(survey.rows); i++)
		print_row(json_array_get(survey.rows, i));
	if (json_array_size(survey.rows))
		return 0;
	if (survey.refusal.code)
		*err = survey.refusal;
	else
		error_fill(err, ENOENT, false, "no event matches '%s'", survey.pattern ?: "*");
	return EXIT_NONE_OPENS;
}
