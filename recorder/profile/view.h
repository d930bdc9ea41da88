/* recorder/profile/view.h: the forms that a profile is shown in. Each appends to `out`, and sets
 * its `failed` if memory runs out. */
#pragma once
#include "common/json.h"
#include "recorder/profile/profile.h"
#include "recorder/profile/stream.h"

enum ordering {
	ORDER_SELF,
	ORDER_TOTAL,
	ORDER_COUNT
};

/* What the table and its JSON list. */
enum view_form {
	FORM_ROWS,
	FORM_CALLERS, /* trees, of stacks that narrow.h has cut */
	FORM_CALLEES,
	FORM_TIMELINE,
};

/* One event, and what it is compared with. */
struct event_pair {
	struct labels *labels;
	const struct profile_event *now;
	const struct profile_event *base; /* or NULL */
	double scale;                     /* of the base's weights */
	const char *sample_word;          /* for the count of `now`; NULL is the plain one */
	bool whole_names;                 /* in the flame graph */
};

struct view {
	const struct profile *profile;
	const struct profile *base; /* or NULL */
	const char *event;          /* as for --event, or NULL */
	enum grouping by;
	enum ordering order;
	uint64_t top;   /* rows for each event; 0 for all */
	size_t width;   /* of the terminal that the table is for, or 0 */
	bool normalize; /* scale the base to the same weight */
	enum view_form form;
	uint64_t slice;          /* the width of the timeline's */
	enum choice short_names; /* by default in a terminal and the flame graph */
	bool is_terminal;
};

void view_table(const struct view *view, struct buf *out);
json_t *view_as_json(const struct view *view);

/* What a table has above its rows, for listing.h. */
void view_listing_head(const struct view *view, const struct profile_event *event, struct buf *out);

void view_folded(const struct event_pair *pair, struct stream *out);
void view_speedscope(const struct event_pair *pair, struct stream *out); /* needs a history */
void view_flame_graph(const struct event_pair *pair, struct buf *out);

/* Zeroed means none. */
struct pprof_limits {
	uint64_t samples; /* in pprof's sense: distinct stacks */
	uint64_t size;    /* before compression */
};

/* The stacks that were merged to stay within those. */
struct pprof_merge {
	uint64_t stacks, weight;
	const char *loss; /* what they lost, in words */
	bool lost_places; /* before that, all stacks lost their addresses and lines */
};

struct pprof_merge view_pprof(const struct profile *profile, const struct profile_event *event,
			      struct pprof_limits limits, struct buf *out);

/* Its two steps before gzip. `out` must be empty. */
void pprof_encode(const struct profile *profile, const struct profile_event *event,
		  struct buf *out);
struct pprof_merge pprof_encode_within(const struct profile *profile,
				       const struct profile_event *event,
				       struct pprof_limits limits, struct buf *out);

extern const char flame_graph_script[];
