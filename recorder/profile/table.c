/* The profile for a terminal. What limits trust in the figures comes before them. */
#include <math.h>
#include <string.h>

#include "common/text.h"
#include "recorder/profile/event_names.h"
#include "recorder/profile/fit.h"
#include "recorder/profile/short_name.h"
#include "recorder/profile/slices.h"

#define DETAIL_WIDTH_MAX 24
#define NAME_WIDTH_MIN 40
#define BAR_WIDTH 20
#define INDENT_MAX 30 /* levels of a tree, past which the depth is a number */

static const struct {
	const char *name, *detail;
} headings[BY_COUNT] = {
	[BY_SYMBOL] = { "Function", "File" },
	[BY_LINE] = { "Line", "File" },
	[BY_FILE] = { "File" },
	[BY_PROCESS] = { "Process", "PID" },
	[BY_THREAD] = { "Thread", "TID" },
	[BY_COMM] = { "Name" },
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
	struct short_names names;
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
	for (size_t i = 0; i < profile->event_count && view->by <= BY_LINE; i++) {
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
static void add_names(const struct table_layout *layout, const char *detail, uint32_t depth,
		      const char *name, struct buf *out)
{
	size_t end = out->size + 2 + layout->detail_width;

	if (layout->detail_width) {
		buf_printf(out, "  ");
		text_add_printable(out, detail);
		buf_printf(out, "%*s", (int)(end - MIN(end, out->size)), "");
	}
	buf_printf(out, "  %*s", 2 * (int)MIN(depth, INDENT_MAX), "");
	if (depth > INDENT_MAX)
		buf_printf(out, "[%u] ", depth);

	size_t room = room_for_name(layout->view, out);

	/* It is the end of a line's path that tells. */
	while (layout->view->by == BY_LINE && strlen(name) > room && *name && strchr(name + 1, '/'))
		name = strchr(name + 1, '/') + 1;
	add_fitted(out, name, room);
	buf_printf(out, "\n");
}

static bool shortens(const struct view *view)
{
	return view->by == BY_SYMBOL &&
	       (view->short_names ? view->short_names == CHOICE_YES : view->is_terminal);
}

/* Call it for each row before any is added. */
static void make_room(struct table_layout *layout, const struct label *label)
{
	const char *heading = headings[layout->view->by].detail;
	size_t width = MIN(strlen(detail_of(label)), DETAIL_WIDTH_MAX);

	if (heading && width)
		layout->detail_width = MAX(layout->detail_width, MAX(width, strlen(heading)));
	if (shortens(layout->view))
		short_names_add(&layout->names, label->name);
}

static void add_label(struct table_layout *layout, const struct row *row, struct buf *out)
{
	const struct label *label = row->label;
	const char *name =
		layout->view->by == BY_FILE && *label->detail ? label->detail : label->name;

	add_names(layout, detail_of(label), row->depth,
		  shortens(layout->view) ? short_names_get(&layout->names, name) : name, out);
}

static void add_weight(const struct event_pair *pair, int width, double weight, struct buf *out)
{
	buf_printf(out, " %*s", width, format_weight(pair->now->in_ns, weight, false).text);
}

/* In a tree of callers, only the first row has any Self. */
static bool has_self(const struct view *view)
{
	return view->form != FORM_CALLERS;
}

static void add_share(const struct table_layout *layout, const struct row *row, struct buf *out)
{
	const struct profile_event *event = layout->pair.now;

	buf_printf(out, "%7.2f%%", percent_of((double)row->now.total, event->weight));
	if (has_self(layout->view))
		buf_printf(out, " %7.2f%%", percent_of((double)row->now.self, event->weight));
	if (layout->view->form == FORM_ROWS && !event->has_waits)
		buf_printf(out, " %10s", format_count(row->samples).text);
	else
		add_weight(&layout->pair, 10, (double)row->now.total, out);
}

static void add_change_percent(const struct event_pair *pair, uint64_t base, uint64_t now,
			       struct buf *out)
{
	if (pair->base->weight)
		buf_printf(out, "%+8.2f%%",
			   pair_change_percent(pair, pair_change(pair, base, now)));
	else
		buf_printf(out, "%9s", "new");
}

static void add_change(const struct table_layout *layout, const struct row *row, struct buf *out)
{
	const struct event_pair *pair = &layout->pair;
	bool is_flat = layout->view->form == FORM_ROWS;

	add_change_percent(pair, row->base.total, row->now.total, out);
	if (has_self(layout->view)) {
		buf_printf(out, " ");
		add_change_percent(pair, row->base.self, row->now.self, out);
	}
	add_weight(pair, 14, pair->scale * (double)(is_flat ? row->base.self : row->base.total),
		   out);
	add_weight(pair, 14, (double)(is_flat ? row->now.self : row->now.total), out);
}

/* The parts of Total, or of its change. A NULL `row` gives the headings. */
static void add_states(const struct event_pair *pair, const struct row *row, struct buf *out)
{
	static const char *const titles[STATE_COUNT] = { "Running", "Blocked", "Runnable" };

	for (enum task_state state = 0; pair->now->is_wall && state < STATE_COUNT; state++)
		buf_printf(out, " %10s",
			   row ? format_weight(true,
					       pair_change(pair, row->base.states[state],
							   row->now.states[state]),
					       pair->base)
					   .text
			       : titles[state]);
}

static void add_column_titles(const struct table_layout *layout, struct buf *out)
{
	const struct view *view = layout->view;
	const struct event_pair *pair = &layout->pair;
	bool is_flat = view->form == FORM_ROWS;
	int width = pair->base ? 9 : 8;

	buf_printf(out, "%*s", width, "Total");
	if (has_self(view))
		buf_printf(out, " %*s", width, "Self");
	if (pair->base)
		buf_printf(out, " %14s %14s", is_flat ? "Self before" : "Total before",
			   is_flat ? "Self now" : "Total now");
	else if (is_flat && !pair->now->has_waits)
		buf_printf(out, " %10s", view->profile->compact ? "Folded" : "Samples");
	else
		buf_printf(out, " %10s", pair->now->in_ns ? "Time" : "Events");
	add_states(pair, NULL, out);
	add_names(layout, headings[view->by].detail, 0, headings[view->by].name, out);
}

static void add_heading(const struct event_pair *pair, struct buf *out)
{
	const struct profile_event *now = pair->now, *base = pair->base;

	buf_printf(out, "\n");
	text_add_printable(out, now->name);
	if (now->samples && now->has_waits)
		buf_printf(out, ": %s", format_duration(now->weight).text);
	else if (now->samples)
		buf_printf(out, ": %s %s%s, %s%s", format_count(now->samples).text,
			   pair->sample_word, now->samples == 1 ? "" : "s",
			   format_weight(now->in_ns, (double)now->weight, false).text,
			   now->in_ns ? "" : " events");
	else
		buf_printf(out, ": no samples");
	if (now->weight < now->whole_weight)
		buf_printf(out, " (%.2f%% of all)",
			   percent_of((double)now->weight, now->whole_weight));
	if (base)
		buf_printf(out, ", against %s in the base",
			   format_weight(now->in_ns, (double)base->weight, false).text);
	if (base && base->weight)
		buf_printf(out, " (%+.2f%%)",
			   percent_of((double)now->weight - (double)base->weight, base->weight));
	buf_printf(out, "\n");
}

static void add_rows(struct table_layout *layout, struct buf *out)
{
	AUTO(rows_done) struct rows rows = { 0 };

	out->failed |= rows_of_view(&rows, layout->view, &layout->pair) < 0;
	if (!rows.count)
		return;
	for (size_t i = 0; i < rows.count; i++)
		make_room(layout, rows.items[i].label);
	add_column_titles(layout, out);
	for (const struct row *row = rows.items; row < rows.items + rows.count; row++) {
		(layout->pair.base ? add_change : add_share)(layout, row, out);
		add_states(&layout->pair, row, out);
		add_label(layout, row, out);
	}
	if (rows.omitted)
		buf_printf(out, "(%s more; --top 0 shows all)\n", format_count(rows.omitted).text);
}

static void add_slice(struct table_layout *layout, const struct slice *slice, uint64_t heaviest,
		      struct buf *out)
{
	const struct weights *top = &slice->top.now;
	int bar = (int)ceil(percent_of((double)slice->weight, heaviest) * BAR_WIDTH / 100);

	add_weight(&layout->pair, 14, (double)slice->weight, out);
	if (!slice->top.label) {
		buf_printf(out, "\n");
		return;
	}
	buf_printf(out, "  %-*.*s %6.1f%%", BAR_WIDTH, bar, "####################",
		   percent_of((double)(layout->view->order == ORDER_TOTAL ? top->total : top->self),
			      slice->weight));
	add_label(layout, &slice->top, out);
}

static void add_timeline(struct table_layout *layout, struct buf *out)
{
	const struct view *view = layout->view;
	AUTO(slices_done) struct slices slices = { 0 };

	out->failed |= slices_make(&slices, view, layout->pair.now) < 0;
	if (!slices.count)
		return;
	for (size_t i = 0; i < slices.count; i++)
		if (slices.items[i].top.label)
			make_room(layout, slices.items[i].top.label);

	int width = (int)MAX(
		strlen(format_slice(view->profile, slices.items[slices.count - 1].from, view->slice)
			       .text),
		6);

	buf_printf(out, "%-*s %14s  %*s %7s", width, "--time",
		   layout->pair.now->in_ns ? "Time" : "Events", BAR_WIDTH, "",
		   view->order == ORDER_TOTAL ? "Total" : "Self");
	add_names(layout, headings[view->by].detail, 0, headings[view->by].name, out);
	for (const struct slice *slice = slices.items; slice < slices.items + slices.count;
	     slice++) {
		buf_printf(out, "%-*s", width,
			   format_slice(view->profile, slice->from, view->slice).text);
		add_slice(layout, slice, slices.heaviest, out);
	}
}

static void add_event(const struct view *view, const struct profile_event *event, struct buf *out)
{
	struct table_layout layout = { view, pair_event(view, event) };

	add_heading(&layout.pair, out);
	(view->form == FORM_TIMELINE ? add_timeline : add_rows)(&layout, out);
	out->failed |= short_names_done(&layout.names) < 0;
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
	static const char *const legends[] = {
		[FORM_ROWS] = "Total includes callees, Self does not.",
		[FORM_CALLERS] =
			"Under each function are its callers. Total is what came by that way.",
		[FORM_CALLEES] =
			"Under each function are its callees. Total includes them, Self does not.",
		[FORM_TIMELINE] = "Each line is a slice of time, with what weighs most in it.",
	};

	buf_printf(out, "%s", legends[view->form]);
	if (view->base)
		buf_printf(out, " Each is the change, as a share of the whole base%s.",
			   view->normalize ? ", scaled" : "");
	else if (view->by <= BY_FILE && view->form != FORM_TIMELINE)
		buf_printf(out, "%s", why_equal(view->profile));
	buf_printf(out, "\n");
}

static void add_doubts(const struct view *view, struct buf *out)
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
}

void view_listing_head(const struct view *view, const struct profile_event *event, struct buf *out)
{
	struct event_pair pair = pair_event(view, event);

	add_doubts(view, out);
	buf_printf(out, "Total includes what a line calls or inlines, Self does not.\n");
	add_heading(&pair, out);
}

void view_table(const struct view *view, struct buf *out)
{
	const struct profile *profile = view->profile;

	add_doubts(view, out);
	add_legend(view, out);
	for (size_t i = 0; i < profile->event_count; i++)
		if (event_is_chosen(view->event, profile->events[i]->name))
			add_event(view, profile->events[i], out);
}
