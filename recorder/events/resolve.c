#include "recorder/events/resolve.h"

#include <linux/hw_breakpoint.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "recorder/events/catalog.h"
#include "recorder/events/names.h"
#include "recorder/events/terms.h"
#include "recorder/events/tracepoint.h"
#include "recorder/events/vendor.h"

#if defined(__aarch64__)
#define INSTRUCTION_BREAKPOINT_LENGTH HW_BREAKPOINT_LEN_4
#else
#define INSTRUCTION_BREAKPOINT_LENGTH sizeof(long)
#endif

struct event_resolver {
	const char *text;
	const struct event_syntax *event; /* the one being resolved */
	const struct plan_scope *scope;
	struct pmus *pmus;
	struct drafts *drafts;
	struct error *err;
};

/* Points at the event, in an error that is already filled. */
static int mark(const struct event_resolver *resolver)
{
	return error_point(resolver->err, resolver->text, resolver->event->at);
}

static int begin(const struct event_resolver *resolver, struct event_code code, const char *name,
		 struct draft **ret)
{
	TRY(drafts_add(resolver->drafts, ret, resolver->err));

	struct draft *draft = *ret;

	draft->event.attr.perf.type = code.type;
	draft->event.attr.perf.config = code.config;
	draft->modifiers = resolver->event->modifiers;
	draft->has_own_modifiers = resolver->event->has_own_modifiers;
	draft->event.name = strdup(name);
	return draft->event.name ? 0 : error_no_memory(resolver->err);
}

static int finish(const struct event_resolver *resolver, const struct pmu *pmu, struct draft *draft)
{
	return terms_apply(&resolver->event->terms, resolver->text, pmu, draft, resolver->err);
}

static int add_plain(const struct event_resolver *resolver, struct event_code code)
{
	struct draft *draft;

	TRY(begin(resolver, code, resolver->event->text, &draft));
	return finish(resolver, NULL, draft);
}

/* Names one of several events that a name gave, as PMU/WORD,TERMS/MODIFIERS. */
static void name_on_pmu(const struct event_syntax *event, const struct pmu *pmu, bool keep_word,
			struct buf *out)
{
	const char *terms = event->text + strlen(event->name) + 1;
	const char *end = event->has_slashes ? strrchr(event->text, '/') : terms;

	buf_printf(out, "%s/%s%s%.*s/%s", pmu->name, keep_word ? event->name : "",
		   keep_word && event->terms.count ? "," : "", (int)(end - terms), terms,
		   event->text + event->modifiers_at);
}

/* `several` says that the name gives an event on other PMUs too. */
static int begin_on_pmu(const struct event_resolver *resolver, const struct pmu *pmu, bool several,
			bool keep_word, struct draft **ret)
{
	AUTO(buf_done) struct buf name = { 0 };

	if (several)
		name_on_pmu(resolver->event, pmu, keep_word, &name);
	else
		buf_printf(&name, "%s", resolver->event->text);
	if (name.failed)
		return error_no_memory(resolver->err);
	TRY(begin(resolver, (struct event_code){ pmu->type }, buf_text(&name), ret));

	bool hybrid = pmu->core && resolver->pmus->core_count > 1;

	if (hybrid || !pmu->core)
		(*ret)->event.cpus = pmu->cpus;
	if (hybrid || several)
		(*ret)->split_pmu = pmu->type;
	return 0;
}

/* A generic hardware or cache event, or a raw code. */
static int add_on_cores(const struct event_resolver *resolver, struct event_code code)
{
	const struct pmus *pmus = resolver->pmus;

	TRY(pmus_load(resolver->pmus, resolver->err));
	if (pmus->core_count < 2)
		return add_plain(resolver, code);
	for (const struct pmu *pmu = pmus->items; pmu < pmus->items + pmus->count; pmu++) {
		struct draft *draft;

		if (!pmu->core)
			continue;
		TRY(begin_on_pmu(resolver, pmu, true, true, &draft));
		draft->event.attr.perf.config = code.config;
		if (code.type != PERF_TYPE_RAW) {
			draft->event.attr.perf.type = code.type;
			draft->event.attr.perf.config |= (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
		}
		TRY(finish(resolver, NULL, draft));
	}
	return 0;
}

enum match {
	MATCH_NAME,
	MATCH_PATTERN,
	MATCH_ALIAS,
};

static bool matches(const struct event_syntax *event, const struct pmu *pmu, enum match match)
{
	AUTO(buf_done) struct buf definition = { 0 };

	if (match == MATCH_ALIAS)
		return pmu_alias(pmu, event->name, &definition);
	if (!event->has_slashes)
		return false;
	return match == MATCH_NAME ? strcmp(pmu->name, event->name) == 0
				   : pmu_matches(pmu, event->name);
}

/* Adds the event on every PMU that matches, and returns how many do. */
static int add_on_pmus(const struct event_resolver *resolver, enum match match)
{
	const struct event_syntax *event = resolver->event;
	const struct pmus *pmus = resolver->pmus;
	int count = 0;

	for (size_t i = 0; i < pmus->count; i++)
		count += matches(event, &pmus->items[i], match);
	for (const struct pmu *pmu = pmus->items; count && pmu < pmus->items + pmus->count; pmu++) {
		struct draft *draft;

		if (!matches(event, pmu, match))
			continue;
		TRY(begin_on_pmu(resolver, pmu, count > 1, match == MATCH_ALIAS, &draft));
		if (match == MATCH_ALIAS &&
		    terms_apply_alias(event->name, &event->terms, pmu, draft, resolver->err) < 0)
			return mark(resolver);
		TRY(finish(resolver, pmu, draft));
	}
	return count;
}

struct suggestion {
	struct nearest nearest;
	char name[2 * NAME_MAX + 3];
};

static void suggest(struct suggestion *suggestion, const char *compared, const char *shown)
{
	if (compared && nearest_offer(&suggestion->nearest, compared))
		snprintf(suggestion->name, sizeof(suggestion->name), "%s", shown);
}

static int suggest_entry(void *context, const struct catalog_entry *entry)
{
	if (entry->kind == CATALOG_TRACEPOINT) {
		suggest(context, entry->name, entry->name);
		suggest(context, strchr(entry->name, ':') + 1, entry->name);
	} else if (entry->kind == CATALOG_PMU) {
		suggest(context, entry->alias, entry->name);
	} else {
		suggest(context, entry->name, entry->name);
		suggest(context, entry->alias, entry->alias);
	}
	return 0;
}

static int refuse_unknown(const struct event_resolver *resolver)
{
	const struct event_syntax *event = resolver->event;
	struct suggestion suggestion = { { event->name } };
	struct error *err = resolver->err;

	/* A catalog that ends early only has less to suggest. */
	catalog_for_each(resolver->scope, CATALOG_ALL & ~CATALOG_TRACEPOINT, suggest_entry,
			 &suggestion, err);
	for (size_t i = 0; event->has_slashes && i < resolver->pmus->count; i++)
		suggest(&suggestion, resolver->pmus->items[i].name, resolver->pmus->items[i].name);
	if (!suggestion.nearest.best)
		catalog_for_each(resolver->scope, CATALOG_TRACEPOINT, suggest_entry, &suggestion,
				 err);
	error_fill(err, EINVAL, false, "unknown event %s'%s'", event->has_slashes ? "or PMU " : "",
		   event->name);
	err->usage = true;
	if (event->has_slashes && !resolver->pmus->core_count &&
	    strncmp(event->name, "cpu", 3) == 0 && !strchr(event->name, '-'))
		error_hint(err, "this host has no hardware PMU, as is usual in a virtual machine");
	else if (suggestion.nearest.best)
		error_hint(err, "did you mean %s?", suggestion.name);
	else if (strchr(event->name, '.'))
		error_hint(err, "libpfm4 has no such vendor event for this CPU; "
				"a raw code, such as r20c4, needs no table");
	else
		error_hint(err, "'lrec events' lists the events of this host");
	return mark(resolver);
}

static int add_vendor(const struct event_resolver *resolver)
{
	union attr attr = { 0 };
	struct draft *draft;
	int rc = vendor_encode(resolver->event->name, &attr, resolver->err);

	if (rc <= 0)
		return rc < 0 ? mark(resolver) : refuse_unknown(resolver);
	TRY(begin(resolver, (struct event_code){ 0 }, resolver->event->text, &draft));
	draft->event.attr = attr;
	return finish(resolver, vendor_place(resolver->pmus, draft), draft);
}

static bool is_tool_event(const char *name)
{
	return strcmp(name, "duration_time") == 0 || strcmp(name, "user_time") == 0 ||
	       strcmp(name, "system_time") == 0;
}

static int add_named(const struct event_resolver *resolver)
{
	const char *name = resolver->event->name;
	struct event_code code = { PERF_TYPE_RAW };
	int rc = names_find(name, &code, resolver->err);

	if (is_tool_event(name)) {
		rc = error_usage(resolver->err, "'%s' is a figure of perf stat, not an event",
				 name);
		error_hint(resolver->err, "to sample by time, use -e cpu-clock");
	}
	if (rc < 0)
		return mark(resolver);
	if (rc > 0 && code.type == PERF_TYPE_SOFTWARE)
		return add_plain(resolver, code);
	if (rc > 0)
		return add_on_cores(resolver, code);
	TRY(pmus_load(resolver->pmus, resolver->err));
	for (enum match match = MATCH_NAME; match <= MATCH_ALIAS; match++) {
		rc = add_on_pmus(resolver, match);
		if (rc != 0)
			return MIN(rc, 0);
	}
	if (raw_code_parse(name, &code.config))
		return add_on_cores(resolver, code);
	return add_vendor(resolver);
}

static int add_breakpoint(const struct event_resolver *resolver)
{
	const struct event_syntax *event = resolver->event;
	struct draft *draft;

	TRY(begin(resolver, (struct event_code){ PERF_TYPE_BREAKPOINT }, event->text, &draft));

	struct perf_event_attr *attr = &draft->event.attr.perf;

	attr->bp_addr = event->address;
	attr->bp_type = event->access ?: HW_BREAKPOINT_RW;
	attr->bp_len = event->length;
	if (!attr->bp_len)
		attr->bp_len = attr->bp_type == HW_BREAKPOINT_X ? INSTRUCTION_BREAKPOINT_LENGTH
								: HW_BREAKPOINT_LEN_4;
	attr->sample_period = 1;
	return finish(resolver, NULL, draft);
}

static int add_tracepoint(void *context, const char *name, uint64_t id)
{
	const struct event_resolver *resolver = context;
	struct draft *draft;

	TRY(begin(resolver, (struct event_code){ PERF_TYPE_TRACEPOINT, id }, name, &draft));
	draft->event.tracepoint = strdup(name);
	return draft->event.tracepoint ? 0 : error_no_memory(resolver->err);
}

static int add_tracepoints(struct event_resolver *resolver)
{
	const struct event_syntax *event = resolver->event;
	size_t first = resolver->drafts->count;
	int rc = tracepoints_match(resolver->scope->tracefs, event->name, event->tracepoint,
				   add_tracepoint, resolver, resolver->err);

	if (rc < 0)
		return resolver->err->usage ? mark(resolver) : rc;
	for (size_t i = first; i < resolver->drafts->count; i++) {
		struct draft *draft = &resolver->drafts->items[i];
		uint64_t id = draft->event.attr.perf.config;

		TRY(finish(resolver, NULL, draft));
		if (draft->event.attr.perf.config != id) {
			rc = error_usage(resolver->err,
					 "a tracepoint's config is its id, and cannot be changed");
			mark(resolver);
			return rc;
		}
	}
	return 0;
}

static int add_event(struct event_resolver *resolver, const struct event_syntax *event)
{
	resolver->event = event;
	switch (event->form) {
	case FORM_NUMBERS:
		return add_plain(resolver, (struct event_code){ event->type, event->config });
	case FORM_TRACEPOINT:
		return add_tracepoints(resolver);
	case FORM_BREAKPOINT:
		return add_breakpoint(resolver);
	default:
		break;
	}

	struct drafts *drafts = resolver->drafts;
	size_t first = drafts->count;

	TRY(add_named(resolver));
	for (size_t i = first; i < drafts->count; i++)
		drafts->items[i].origin = drafts->origins;
	return 0;
}

int resolve_list(const char *text, const struct plan_scope *scope, struct pmus *pmus,
		 struct drafts *drafts, struct error *err)
{
	AUTO(event_list_done) struct event_list list = { 0 };
	struct event_resolver resolver = { text, NULL, scope, pmus, drafts, err };

	TRY(event_list_parse(text, &list, err));
	for (size_t i = 0; i < list.count;) {
		const struct event_syntax *head = &list.events[i];
		size_t first = drafts->count;

		for (size_t end = i + (head->group_size ?: 1); i < end; i++)
			TRY(add_event(&resolver, &list.events[i]));
		if (head->group_size)
			TRY(drafts_group(drafts, first, head->group_name, err));
	}
	return 0;
}
