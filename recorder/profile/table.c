/* The profile for a terminal. What limits trust in the figures comes before them. */
#include <string.h>

#include "common/text.h"
#include "recorder/profile/event_names.h"
#include "recorder/profile/fit.h"
#include "recorder/profile/rows.h"

#define DETAIL_WIDTH_MAX 24
#define NAME_WIDTH_MIN 40

static const struct {
	const char *name, *detail;
} headings[BY_COUNT] = {
	[BY_SYMBOL] = { "Function", "File" },
	[BY_FILE] = { "File" },
	[BY_PROCESS] = { "Process", "PID" },
	[BY_THREAD] = { "Thread", "TID" },
	[BY_CPU] = { "CPU" },
	[BY_CGROUP] = { "Cgroup" },
	[BY_CONTAINER] = { "Container", "ID" },
	[BY_POD] = { "Pod" },
	[BY_HOST] = { "Host" },
};

struct table_layout {
	const struct view *view;
	struct event_pair pair;
	size_t detail_width; /* 0 for no such column */
};

static void add_trouble(const struct profile *profile, const char *side, struct buf *out)
{
	if (profile->compact)
		buf_printf(out,
			   "%sCompact: equal stacks were folded, so the number of samples taken is "
			   "not known\n",
			   side);
	if (profile->lost && profile->compact)
		buf_printf(out, "%sLost: %s records\n", side, format_count(profile->lost).text);
	else if (profile->lost)
		buf_printf(out,
			   "%sLost: %s records beside the %s samples that were kept (%.1f%%)\n",
			   side, format_count(profile->lost).text, format_count(profile->seen).text,
			   percent_of((double)profile->lost, profile->lost + profile->seen));
	if (profile->throttles)
		buf_printf(out, "%sThrottled: the kernel paused sampling %s times\n", side,
			   format_count(profile->throttles).text);
	if (profile->malformed)
		buf_printf(out, "%sMalformed: %s records were left out\n", side,
			   format_count(profile->malformed).text);
}

static void add_unknowns(const struct view *view, const struct profile *profile, const char *side,
			 struct buf *out)
{
	for (size_t i = 0; i < profile->event_count && view->by == BY_SYMBOL; i++) {
		const struct profile_event *event = profile->events[i];
		struct unknowns unknowns;

		out->failed |= unknowns_find(&unknowns,
					     &(struct event_pair){ profile->labels, event }) < 0;
		if (!unknowns.sum)
			continue;
		buf_printf(out, "%sUnknown symbols: %.2f%% of ", side,
			   percent_of((double)unknowns.sum, event->weight));
		text_add_printable(out, event->name);
		for (enum unknown_cause cause = 0; cause < UNKNOWN_CAUSES; cause++) {
			const struct unknown_share *share = &unknowns.causes[cause];

			if (!share->weight)
				continue;
			buf_printf(out, "\n  %6.2f%%  %s",
				   percent_of((double)share->weight, event->weight),
				   unknown_wordings[cause].text);
			if (*share->file == '/') {
				buf_printf(out, " (most in ");
				text_add_printable(out, share->file);
				buf_printf(out, ")");
			}
		}
		buf_printf(out, "\n");
	}
}

static const char *detail_of(const struct label *label)
{
	return path_tail(label->detail);
}

/* A C++ name can fill many lines of a terminal. `out` ends with the start of its row. */
static size_t room_for_name(const struct view *view, const struct buf *out)
{
	const uint8_t *end = view->width && out->size ? memrchr(out->data, '\n', out->size) : NULL;

	if (!end)
		return SIZE_MAX;

	size_t used = (size_t)(out->data + out->size - (end + 1));

	return MAX(view->width, used + NAME_WIDTH_MIN) - used;
}

/* The name is last, since it can be of any length. */
static void add_names(const struct table_layout *layout, const char *detail, const char *name,
		      struct buf *out)
{
	size_t end = out->size + 2 + layout->detail_width;

	if (layout->detail_width) {
		buf_printf(out, "  ");
		text_add_printable(out, detail);
		buf_printf(out, "%*s", (int)(end - MIN(end, out->size)), "");
	}
	buf_printf(out, "  ");
	add_fitted(out, name, room_for_name(layout->view, out));
	buf_printf(out, "\n");
}

static void add_share(const struct table_layout *layout, const struct row *row, struct buf *out)
{
	uint64_t whole = layout->pair.now->weight;

	buf_printf(out, "%7.2f%% %7.2f%% %10s", percent_of((double)row->now.total, whole),
		   percent_of((double)row->now.self, whole), format_count(row->samples).text);
}

static void add_change(const struct table_layout *layout, const struct row *row, struct buf *out)
{
	const struct event_pair *pair = &layout->pair;
	bool in_ns = pair->now->in_ns;
	double total = pair_change(pair, row->base.total, row->now.total);
	double self = pair_change(pair, row->base.self, row->now.self);

	if (pair->base->weight)
		buf_printf(out, "%+8.2f%% %+8.2f%%", pair_change_percent(pair, total),
			   pair_change_percent(pair, self));
	else
		buf_printf(out, "%9s %9s", "new", "new");
	buf_printf(out, " %14s %14s",
		   format_weight(in_ns, pair->scale * (double)row->base.self, false).text,
		   format_weight(in_ns, (double)row->now.self, false).text);
}

static void add_heading(const struct event_pair *pair, struct buf *out)
{
	const struct profile_event *now = pair->now, *base = pair->base;

	buf_printf(out, "\n");
	text_add_printable(out, now->name);
	if (now->samples)
		buf_printf(out, ": %s %s%s, %s%s", format_count(now->samples).text,
			   pair->sample_word, now->samples == 1 ? "" : "s",
			   format_weight(now->in_ns, (double)now->weight, false).text,
			   now->in_ns ? "" : " events");
	else
		buf_printf(out, ": no samples");
	if (base)
		buf_printf(out, ", against %s in the base",
			   format_weight(now->in_ns, (double)base->weight, false).text);
	if (base && base->weight)
		buf_printf(out, " (%+.2f%%)",
			   percent_of((double)now->weight - (double)base->weight, base->weight));
	buf_printf(out, "\n");
}

static void add_event(const struct view *view, const struct profile_event *event, struct buf *out)
{
	struct table_layout layout = { view, pair_event(view, event) };
	const char *detail = headings[view->by].detail;
	AUTO(rows_done) struct rows rows = { 0 };

	add_heading(&layout.pair, out);
	out->failed |= rows_make(&rows, &layout.pair, view->by, view->order) < 0;

	size_t count = view->top ? MIN(view->top, rows.count) : rows.count;

	if (!count)
		return;
	for (size_t i = 0; detail && i < count; i++) {
		size_t width = MIN(strlen(detail_of(rows.items[i].label)), DETAIL_WIDTH_MAX);

		layout.detail_width =
			MAX(layout.detail_width, width ? MAX(width, strlen(detail)) : 0);
	}
	if (layout.pair.base)
		buf_printf(out, "%9s %9s %14s %14s", "Total", "Self", "Self before", "Self now");
	else
		buf_printf(out, "%8s %8s %10s", "Total", "Self",
			   view->profile->compact ? "Folded" : "Samples");
	add_names(&layout, detail, headings[view->by].name, out);
	for (const struct row *row = rows.items; row < rows.items + count; row++) {
		const struct label *label = row->label;

		(layout.pair.base ? add_change : add_share)(&layout, row, out);
		add_names(&layout, detail_of(label),
			  view->by == BY_FILE && *label->detail ? label->detail : label->name, out);
	}
	if (count < rows.count)
		buf_printf(out, "(%s more; --top 0 shows all)\n",
			   format_count(rows.count - count).text);
}

/* Why Total and Self are equal throughout, or "". */
static const char *why_equal(const struct profile *profile)
{
	const char *why = "";

	for (size_t i = 0; i < profile->event_count; i++) {
		const struct profile_event *event = profile->events[i];

		if (event->has_chains)
			return "";
		if (event->samples)
			why = event->asks_chains
				      ? " No callers were found: try --call-graph unwind."
				      : " They are equal without call chains: record with "
					"--call-graph unwind.";
	}
	return why;
}

static void add_legend(const struct view *view, struct buf *out)
{
	buf_printf(out, "Total includes callees, Self does not.");
	if (view->base)
		buf_printf(out, " Each is the change, as a share of the whole base%s.",
			   view->normalize ? ", scaled" : "");
	else if (view->by <= BY_FILE)
		buf_printf(out, "%s", why_equal(view->profile));
	buf_printf(out, "\n");
}

void view_table(const struct view *view, struct buf *out)
{
	const struct profile *profile = view->profile;
	size_t start = out->size;

	add_trouble(profile, "", out);
	add_unknowns(view, profile, "", out);
	if (view->base) {
		add_trouble(view->base, "(base) ", out);
		add_unknowns(view, view->base, "(base) ", out);
	}
	if (out->size > start)
		buf_printf(out, "\n");
	add_legend(view, out);
	for (size_t i = 0; i < profile->event_count; i++)
		if (event_is_chosen(view->event, profile->events[i]->name))
			add_event(view, profile->events[i], out);
}
