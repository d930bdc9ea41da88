#include "recorder/events/terms.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "recorder/events/bit_names.h"
#include "recorder/events/names.h"
#include "recorder/events/vendor.h"

bool raw_code_parse(const char *word, uint64_t *ret)
{
	if (word[0] != 'r')
		return false;

	const char *digits = word + (strncmp(word, "r0x", 3) == 0 ? 3 : 1);
	size_t length = strspn(digits, "0123456789abcdefABCDEF");

	if (!length || length > 16 || digits[length])
		return false;
	*ret = strtoull(digits, NULL, 16);
	return true;
}

static int parse_switch(const struct term *term, enum choice *ret, struct error *err)
{
	uint64_t number = 1;

	if (term->value && (parse_number(term->value, &number, err) < 0 || number > 1))
		return error_usage(err, "'%s' is 0 or 1", term->key);
	*ret = number == (strncmp(term->key, "no-", 3) != 0) ? CHOICE_YES : CHOICE_NO;
	return 0;
}

static int set_config(const struct term *term, struct draft *draft, struct error *err)
{
	return parse_number(term->value, attr_config_word(&draft->event.attr, term->key), err);
}

static int set_name(const struct term *term, struct draft *draft, struct error *err)
{
	if (!*term->value)
		return error_usage(err, "the name is empty");
	free(draft->event.name);
	draft->event.name = strdup(term->value);
	return draft->event.name ? 0 : error_no_memory(err);
}

static int set_rate(const struct term *term, struct draft *draft, struct error *err)
{
	struct overrides *own = &draft->overrides;

	own->rate_given = true;
	own->period = own->frequency = 0;
	return parse_number(term->value, term->key[0] == 'p' ? &own->period : &own->frequency, err);
}

static int set_time(const struct term *term, struct draft *draft, struct error *err)
{
	return parse_switch(term, &draft->overrides.time, err);
}

static int set_inherit(const struct term *term, struct draft *draft, struct error *err)
{
	return parse_switch(term, &draft->overrides.inherit, err);
}

static int set_call_graph(const struct term *term, struct draft *draft, struct error *err)
{
	return call_graph_parse(term->value, &draft->overrides.call_graph, err);
}

static int set_stack_size(const struct term *term, struct draft *draft, struct error *err)
{
	return call_graph_parse_size(term->value, &draft->overrides.call_graph, err);
}

static int set_max_stack(const struct term *term, struct draft *draft, struct error *err)
{
	return call_graph_parse_depth(term->value, &draft->overrides.call_graph, err);
}

static int set_branches(const struct term *term, struct draft *draft, struct error *err)
{
	bool none = strcmp(term->value, "no") == 0;

	draft->overrides.has_branches = none ? CHOICE_NO : CHOICE_YES;
	return none ? 0 : branches_parse(term->value, &draft->overrides.branches, err);
}

static int set_overwrite(const struct term *term, struct draft *draft, struct error *err)
{
	enum choice overwrite;

	TRY(parse_switch(term, &overwrite, err));
	if (overwrite == CHOICE_NO) {
		draft->event.never_overwritten = true;
		return 0;
	}

	int rc = error_usage(err, "lrec cannot overwrite the samples of one event alone");

	error_hint(err, "use --overwrite, which keeps the latest samples of all events");
	return rc;
}

static const struct term_spec {
	const char *key;
	int (*set)(const struct term *term, struct draft *draft, struct error *err);
	bool value_optional;
	const char *refusal; /* if there is no `set` */
} term_specs[] = {
	{ "config", set_config },
	{ "config1", set_config },
	{ "config2", set_config },
	{ "config3", set_config },
	{ "name", set_name },
	{ "period", set_rate },
	{ "freq", set_rate },
	{ "call-graph", set_call_graph },
	{ "stack-size", set_stack_size },
	{ "max-stack", set_max_stack },
	{ "branch_type", set_branches },
	{ "time", set_time, true },
	{ "inherit", set_inherit, true },
	{ "no-inherit", set_inherit, true },
	{ "overwrite", set_overwrite, true },
	{ "no-overwrite", set_overwrite, true },
	{ "nr", .refusal = "is for perf trace; limit a capture with --duration or --max-size" },
	{ "percore", .refusal = "is for perf stat; leave it out" },
	{ "metric-id", .refusal = "is for perf stat; leave it out" },
	{ "aux-output", .refusal = "is for AUX tracing, which needs perf record" },
	{ "aux-sample-size", .refusal = "is for AUX tracing, which needs perf record" },
	{ "aux-action", .refusal = "is for AUX tracing, which needs perf record" },
};

/* Gives 1, or 0 if this is not a term that every event takes. */
static int apply_common(const struct term *term, struct draft *draft, struct error *err)
{
	if (term->key[0] == '@')
		return error_usage(err, "'%s' is for AUX tracing, which needs perf record",
				   term->key);
	for (const struct term_spec *spec = term_specs; spec < term_specs + ARRAY_SIZE(term_specs);
	     spec++) {
		if (strcmp(spec->key, term->key) != 0)
			continue;
		if (!spec->set)
			return error_usage(err, "'%s' %s", term->key, spec->refusal);
		if (!term->value && !spec->value_optional)
			return error_usage(err, "'%s' needs a value: %s=...", term->key, term->key);
		TRY(spec->set(term, draft, err));
		return 1;
	}
	return 0;
}

static int refuse_unknown(const struct term *term, const struct pmu *pmu, struct error *err)
{
	AUTO(listing_done) struct listing fields = { 0 };
	AUTO(listing_done) struct listing aliases = { 0 };
	AUTO(buf_done) struct buf list = { 0 };
	struct nearest nearest = { term->key };

	if (pmu && (listing_read(&fields, "%s/format", pmu->path) == -ENOMEM ||
		    pmu_aliases(pmu, &aliases) < 0))
		return error_no_memory(err);
	for (size_t i = 0; i < fields.count; i++) {
		nearest_offer(&nearest, fields.names[i]);
		buf_printf(&list, "%s, ", fields.names[i]);
	}
	for (size_t i = 0; i < aliases.count; i++)
		nearest_offer(&nearest, aliases.names[i]);
	for (size_t i = 0; i < ARRAY_SIZE(term_specs) && term_specs[i].set; i++) {
		nearest_offer(&nearest, term_specs[i].key);
		buf_printf(&list, "%s%s", i ? ", " : "", term_specs[i].key);
	}

	int rc = pmu ? error_usage(err, "%s has no term or event '%s'", pmu->name, term->key)
		     : error_usage(err, "unknown term '%s'", term->key);

	if (nearest.best)
		error_hint(err, "did you mean %s?", nearest.best);
	else
		error_hint(err, "the terms are %s", buf_text(&list));
	return rc;
}

/* Applies a term that sets a value. */
static int apply_setting(const struct term *term, const struct pmu *pmu, struct draft *draft,
			 struct error *err)
{
	int rc = apply_common(term, draft, err);

	if (rc == 0 && pmu)
		rc = pmu_set_field(pmu, term->key, term->value, &draft->event.attr, err);
	return rc;
}

static bool has_term(const struct terms *terms, const char *key)
{
	for (size_t i = 0; i < terms->count; i++)
		if (strcmp(terms->items[i].key, key) == 0)
			return true;
	return false;
}

int terms_apply_alias(const char *name, const struct terms *typed, const struct pmu *pmu,
		      struct draft *draft, struct error *err)
{
	AUTO(buf_done) struct buf definition = { 0 };
	AUTO(terms_done) struct terms terms = { 0 };
	int rc = pmu_alias(pmu, name, &definition) ? 1 : 0;

	if (rc > 0 && terms_parse(buf_text(&definition), &terms, err) < 0)
		rc = 0;
	for (const struct term *term = terms.items; rc > 0 && term < terms.items + terms.count;
	     term++) {
		if (term->value && strcmp(term->value, "?") == 0) {
			if (!has_term(typed, term->key))
				return error_usage(err, "'%s' needs a value for '%s': %s/%s,%s=N/",
						   name, term->key, pmu->name, name, term->key);
		} else if (term->value && strcmp(term->key, "period") == 0) {
			uint64_t period = 0;

			rc = parse_number(term->value, &period, err) == 0;
			draft->event.attr.perf.sample_period = period;
		} else {
			rc = apply_setting(term, pmu, draft, err);
		}
	}
	if (rc <= 0)
		return error_plain(err, ENOTSUP,
				   "%s defines '%s' as '%s', which lrec cannot encode", pmu->name,
				   name, buf_text(&definition));
	return 0;
}

bool terms_use_own_event(union attr *attr)
{
	/* As the kernel's PMUv3 driver maps them. What it takes for branches varies. */
	static const char *const aliases[] = {
		"cpu_cycles",  "inst_retired", "l1d_cache",      "l1d_cache_refill", NULL,
		"br_mis_pred", "bus_cycles",   "stall_frontend", "stall_backend",
	};
	AUTO(pmus_done) struct pmus pmus = { 0 };
	uint64_t type = attr->perf.config >> PERF_PMU_TYPE_SHIFT;
	uint64_t code = attr->perf.config & PERF_HW_EVENT_MASK;
	struct draft own = { 0 };
	struct error ignored;

	if (attr->perf.type != PERF_TYPE_HARDWARE || !type || code >= ARRAY_SIZE(aliases) ||
	    !aliases[code] || pmus_load(&pmus, &ignored) < 0)
		return false;
	for (const struct pmu *pmu = pmus.items; pmu < pmus.items + pmus.count; pmu++) {
		if (pmu->type != type ||
		    terms_apply_alias(aliases[code], &(struct terms){ 0 }, pmu, &own, &ignored) < 0)
			continue;
		attr->perf.type = pmu->type;
		attr->perf.config = own.event.attr.perf.config;
		return true;
	}
	return false;
}

static int apply_vendor_event(const char *word, const struct pmu *pmu, struct draft *draft,
			      struct error *err)
{
	union attr attr = draft->event.attr;
	int rc = vendor_encode(word, &attr, err);

	/* Another PMU's code would count something else here. */
	if (rc <= 0 || attr.perf.type != pmu->type)
		return MIN(rc, 0);
	draft->event.attr = attr;
	return 1;
}

/* Applies a word that names a whole event of the PMU. Gives 1, or 0 if it names none. */
static int apply_event(const char *word, const struct terms *typed, const struct pmu *pmu,
		       struct draft *draft, struct error *err)
{
	AUTO(buf_done) struct buf definition = { 0 };
	struct perf_event_attr *attr = &draft->event.attr.perf;
	struct event_code code;

	if (pmu_alias(pmu, word, &definition)) {
		TRY(terms_apply_alias(word, typed, pmu, draft, err));
		return 1;
	}
	if (raw_code_parse(word, &code.config)) {
		attr->config = code.config;
		return 1;
	}

	if (!pmu->core)
		return 0;

	int rc = names_find(word, &code, err);

	if (rc == 0)
		return apply_vendor_event(word, pmu, draft, err);
	if (rc < 0 || code.type == PERF_TYPE_SOFTWARE)
		return MIN(rc, 0);
	attr->type = code.type;
	attr->config = code.config | (uint64_t)draft->split_pmu << PERF_PMU_TYPE_SHIFT;
	return 1;
}

/* The word in a term that could name an event, as in "loads" or "event=loads"; or NULL. */
static const char *event_word(const struct term *term)
{
	if (!term->value)
		return term->key;
	return strcmp(term->key, "event") == 0 && !strchr("0123456789", *term->value) ? term->value
										      : NULL;
}

static bool names_event(const struct term *term, const struct pmu *pmu)
{
	struct draft scratch = { 0 };
	struct error ignored;
	struct term bare = { term->key };

	if (!pmu || !event_word(term))
		return false;
	return term->value || apply_setting(&bare, pmu, &scratch, &ignored) == 0;
}

int terms_apply(const struct terms *terms, const char *text, const struct pmu *pmu,
		struct draft *draft, struct error *err)
{
	const struct term *named = NULL;

	/* The event comes first wherever it stands, so that typed fields override its own. */
	for (size_t i = 0; i < terms->count; i++) {
		const struct term *term = &terms->items[i];

		if (!names_event(term, pmu))
			continue;

		int rc = apply_event(event_word(term), terms, pmu, draft, err);

		if (rc > 0 && named)
			rc = error_usage(err,
					 "'%s' and '%s' are two events; give each its own %s/.../",
					 event_word(named), event_word(term), pmu->name);
		if (rc < 0)
			return error_point(err, text, term->at);
		named = rc ? term : named;
	}
	for (size_t i = 0; i < terms->count; i++) {
		const struct term *term = &terms->items[i];
		int rc = term == named ? 1 : apply_setting(term, pmu, draft, err);

		if (rc < 0)
			return error_point(err, text, term->value_at);
		if (rc == 0) {
			refuse_unknown(term, pmu, err);
			return error_point(err, text, term->at);
		}
	}
	return 0;
}
