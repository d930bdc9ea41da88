#include "recorder/events/vendor.h"

#include <string.h>

#include "common/notice.h"
#include "recorder/events/pfm.h"

int vendor_encode(const char *name, union attr *attr, struct error *err)
{
	union attr encoded = { 0 };
	struct error failure;
	int rc = pfm_encode(name, false, &encoded, &failure);

	if (rc == -ENOENT || (rc == -ENOSYS && !strchr(name, '.')))
		return 0;
	if (rc < 0) {
		*err = failure;
		return rc;
	}
	attr->perf.type = encoded.perf.type;
	attr->perf.config = encoded.perf.config;
	attr->perf.config1 = encoded.perf.config1;
	attr->perf.config2 = encoded.perf.config2;
	return 1;
}

const struct pmu *vendor_place(const struct pmus *pmus, struct draft *draft)
{
	const struct pmu *pmu = pmus->items, *end = pmus->items + pmus->count;

	while (pmu < end && pmu->type != draft->event.attr.perf.type)
		pmu++;
	if (pmu == end)
		return NULL;
	if (pmu->core && pmus->core_count > 1) {
		draft->split_pmu = pmu->type;
		notice("%s is counted only on the CPUs of %s", draft->event.name, pmu->name);
	}
	if (draft->split_pmu || !pmu->core)
		draft->event.cpus = pmu->cpus;
	return pmu;
}

struct vendor_cursor {
	const char *text, *at;
	const struct pmus *pmus;
	struct drafts *drafts;
	struct error *err;
};

static int mark(const struct vendor_cursor *cursor)
{
	return error_point(cursor->err, cursor->text, (size_t)(cursor->at - cursor->text));
}

static int refuse(const struct vendor_cursor *cursor, const char *expected)
{
	int rc = error_usage(cursor->err, "expected %s", expected);

	mark(cursor);
	return rc;
}

static bool take(struct vendor_cursor *cursor, char wanted)
{
	cursor->at += strspn(cursor->at, " ");
	if (*cursor->at != wanted)
		return false;
	cursor->at++;
	return true;
}

static int take_event(struct vendor_cursor *cursor)
{
	cursor->at += strspn(cursor->at, " ");

	size_t length = strcspn(cursor->at, ",{} ");
	struct draft *draft;

	if (!length)
		return refuse(cursor, "an event");
	TRY(drafts_add(cursor->drafts, &draft, cursor->err));

	struct event *event = &draft->event;
	struct perf_event_attr *attr = &event->attr.perf;

	event->name = strndup(cursor->at, length);
	if (!event->name)
		return error_no_memory(cursor->err);
	if (pfm_encode(event->name, true, &event->attr, cursor->err) < 0)
		return cursor->err->usage ? mark(cursor) : -cursor->err->code;
	cursor->at += length;

	/* Its settings take the form that terms and modifiers have. */
	draft->vendor_levels = true;
	draft->overrides.rate_given = attr->sample_period;
	*(attr->freq ? &draft->overrides.frequency : &draft->overrides.period) =
		attr->sample_period;
	draft->modifiers.flags =
		(attr->pinned ? MODIFIER_PINNED : 0) | (attr->exclusive ? MODIFIER_EXCLUSIVE : 0);
	event->levels_given = attr->exclude_user || attr->exclude_kernel;
	vendor_place(cursor->pmus, draft);
	return 0;
}

static int take_item(struct vendor_cursor *cursor)
{
	size_t first = cursor->drafts->count;

	if (!take(cursor, '{'))
		return take_event(cursor);
	do
		TRY(take_event(cursor));
	while (take(cursor, ','));
	if (!take(cursor, '}'))
		return refuse(cursor, "a comma, or the '}' that ends the group");
	return drafts_group(cursor->drafts, first, NULL, cursor->err);
}

int vendor_list(const char *text, struct pmus *pmus, struct drafts *drafts, struct error *err)
{
	struct vendor_cursor cursor = { text, text, pmus, drafts, err };

	TRY(pmus_load(pmus, err));
	do
		TRY(take_item(&cursor));
	while (take(&cursor, ','));
	return *cursor.at ? refuse(&cursor, "a comma, or the end of the list") : 0;
}
