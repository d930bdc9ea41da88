#include "recorder/profile/rows.h"

#include <math.h>
#include <string.h>

const struct unknown_wording unknown_wordings[UNKNOWN_CAUSES] = {
	[UNKNOWN_NO_SIDEBAND] = { "no_sideband",
				  "the capture has no mappings for the code, as after "
				  "--no-sideband" },
	[UNKNOWN_UNMAPPED] = { "no_mapping", "the address is in no known code" },
	[UNKNOWN_NO_FILE] = { "no_file",
			      "the file cannot be read here, and is not in the build-id cache" },
	[UNKNOWN_OTHER_BUILD] = { "other_build",
				  "this host has another build, and the build-id cache "
				  "lacks the right one" },
	[UNKNOWN_STRIPPED] = { "no_symbol",
			       "the file has no symbol there; install its debug symbols" },
	[UNKNOWN_NO_JIT_MAP] = { "no_jit_map",
				 "generated code that /tmp/perf-PID.map does not list" },
	[UNKNOWN_KERNEL_HIDDEN] = { "kernel_hidden",
				    "kernel addresses are hidden from this user, or were "
				    "from the recorder; see kernel.kptr_restrict" },
	[UNKNOWN_GUEST] = { "guest", "code of a virtual machine or hypervisor" },
	[UNKNOWN_REUSED] = { "reused_address", "the address held several functions, and the "
					       "sample's time does not tell which" },
};

struct tabulation {
	struct rows *rows;
	const struct event_pair *pair;
	enum grouping by;
	enum ordering order;
	struct matcher match; /* empty unless functions are compared */
	uint32_t *places;     /* by label: the index of its row plus 1, or 0 */
	size_t place_count;
};

static uint32_t *place_at(struct tabulation *table, uint32_t label)
{
	return ARRAY_RESERVE(table->places, table->place_count, (size_t)label + 1) < 0
		       ? NULL
		       : &table->places[label];
}

static uint32_t file_of(struct labels *labels, const struct label *function)
{
	const char *path = *function->detail ? function->detail : UNKNOWN_NAME;
	const char *name = path_tail(path);

	return labels_add(labels, (struct label){ name, name == path ? NULL : path });
}

/* A function is shown with its file, under the name that the comparison has for it. */
static uint32_t renamed(struct labels *labels, uint32_t function, uint32_t match)
{
	struct label label = *label_at(labels, function);

	if (label.unknown)
		return function;
	label.name = label_at(labels, match)->name;
	return labels_add(labels, label);
}

/* Returns the place of the row that a label counts in, or 0 without memory. */
static uint32_t find_place(struct tabulation *table, enum match_side side, uint32_t label)
{
	struct labels *labels = table->pair->labels;
	struct rows *rows = table->rows;
	uint32_t shown = table->by == BY_FILE ? file_of(labels, label_at(labels, label)) : label;
	uint32_t key = table->pair->base ? match_find(&table->match, side, shown)->id : shown;
	uint32_t *place = place_at(table, key);

	if (!place || ARRAY_RESERVE(rows->items, rows->capacity, rows->count + 1) < 0)
		return 0;
	if (!*place) {
		rows->items[rows->count++].label =
			label_at(labels, table->by <= BY_LINE ? renamed(labels, shown, key) : key);
		*place = (uint32_t)rows->count;
	}
	return *place;
}

static int add_stacks(struct tabulation *table, const struct profile_event *event,
		      enum match_side side)
{
	bool is_base = side == MATCH_BASE;
	/* Labels that are added meanwhile are in no stack. */
	AUTO_FREE uint32_t *known = calloc(table->pair->labels->count + 1, sizeof(*known));

	if (!known)
		return -ENOMEM;
	stacks_for_each(stack, event) {
		for (size_t i = 0; i < (table->by > BY_FILE ? 1 : stack->depth); i++) {
			uint32_t label = table->by > BY_FILE ? stack->group : stack->frames[i];

			known[label] = known[label] ?: find_place(table, side, label);
			if (!known[label] || !table->rows->items)
				return -ENOMEM;

			struct row *row = &table->rows->items[known[label] - 1];
			struct weights *weights = is_base ? &row->base : &row->now;

			weights->self += i ? 0 : stack->weight;
			row->samples += i || is_base ? 0 : stack->samples;
			/* Recursion counts once. */
			if (row->last != stack)
				weights_add_total(weights, stack);
			row->last = stack;
		}
	}
	return 0;
}

static double measure(const struct event_pair *pair, const struct row *row, bool total)
{
	return fabs(pair_change(pair, total ? row->base.total : row->base.self,
				total ? row->now.total : row->now.self));
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct tabulation *table = context;
	const struct row *a = left, *b = right;

	for (int pass = 0; pass < 2; pass++) {
		bool total = (table->order == ORDER_TOTAL) != pass;
		double first = measure(table->pair, a, total);
		double second = measure(table->pair, b, total);

		if (first != second)
			return first > second ? -1 : 1;
	}
	return strcmp(a->label->name, b->label->name) ?: strcmp(a->label->detail, b->label->detail);
}

int rows_make(struct rows *rows, const struct event_pair *pair, enum grouping by,
	      enum ordering order)
{
	struct tabulation table = { rows, pair, by, order, { pair->labels } };
	int rc = by == BY_SYMBOL ? pair_match(pair, &table.match) : 0;

	rc = rc ?: add_stacks(&table, pair->now, MATCH_NOW);
	if (rc == 0 && pair->base)
		rc = add_stacks(&table, pair->base, MATCH_BASE);
	match_done(&table.match);
	free(table.places);
	if (rc == 0 && rows->count)
		qsort_r(rows->items, rows->count, sizeof(*rows->items), compare_rows, &table);
	return pair->labels->failed ? -ENOMEM : rc;
}

int rows_of_view(struct rows *rows, const struct view *view, const struct event_pair *pair)
{
	if (view->form == FORM_CALLERS || view->form == FORM_CALLEES)
		return rows_make_tree(rows, pair, view->form == FORM_CALLERS, view->top);
	TRY(rows_make(rows, pair, view->by, view->order));
	rows->omitted = view->top ? rows->count - MIN(view->top, rows->count) : 0;
	rows->count -= rows->omitted;
	return 0;
}

void rows_done(struct rows *rows)
{
	free(rows->items);
	*rows = (struct rows){ 0 };
}

int unknowns_find(struct unknowns *ret, const struct event_pair *pair)
{
	AUTO(rows_done) struct rows rows = { 0 };

	*ret = (struct unknowns){ 0 };
	TRY(rows_make(&rows, &(struct event_pair){ pair->labels, pair->now }, BY_SYMBOL,
		      ORDER_SELF));
	for (size_t i = 0; i < rows.count; i++) {
		const struct row *row = &rows.items[i];
		struct unknown_share *share = &ret->causes[row->label->unknown];

		if (!row->label->unknown)
			continue;
		ret->sum += row->now.self;
		share->weight += row->now.self;
		share->file = share->file ?: row->label->detail;
	}
	return 0;
}
