#include "recorder/commands/gate/choose.h"

#include <string.h>

#define DEFAULT_INCREASE ((struct allowance){ true, true, 1 })

static const char *const default_events[] = { "instructions", "cycles", "page-faults",
					      SYSCALLS_EVENT };

static int take_optional(void *context UNUSED, struct figure *figure UNUSED,
			 const struct error *why UNUSED, struct error *err UNUSED)
{
	return 0;
}

static int require(struct figure *figure, const struct error *why, struct error *err)
{
	figure->required = true;
	if (!why)
		return 0;
	*err = *why;
	return -why->code;
}

static int take_named(void *context UNUSED, struct figure *figure, const struct error *why,
		      struct error *err)
{
	figure->named = true;
	return require(figure, why, err);
}

static int take_rule(void *context, struct figure *figure, const struct error *why,
		     struct error *err)
{
	const struct gate_rule *rule = context;
	struct allowance amount;

	TRY(require(figure, why, err));
	if (rule->is_limit ? figure->limited : figure->increase.given)
		return error_usage(err, "%s is given twice for %s",
				   rule->is_limit ? "--limit" : "--max-increase", figure->name);
	TRY(rule_amount(rule, figure->unit, &amount, err));
	if (rule->is_limit) {
		figure->limited = true;
		figure->limit = amount.amount < 0x1p64 ? (uint64_t)amount.amount : UINT64_MAX;
	} else {
		figure->named = true;
		figure->increase = amount;
	}
	return 0;
}

static int add_optional(struct probes *probes, const char *selector, const char *filter,
			struct error *err)
{
	return probes_add(probes, &(struct probe_request){ selector, filter, take_optional }, err);
}

static int add_named(struct probes *probes, const struct event_steps *steps, struct error *err)
{
	for (size_t i = 0; i < steps->count; i++) {
		struct probe_request request = { steps->items[i].text, NULL, take_named };

		if (i + 1 < steps->count && steps->items[i + 1].kind == STEP_FILTER)
			request.filter = steps->items[++i].text;
		TRY(probes_add(probes, &request, err));
	}
	return 0;
}

static bool same_selection(const struct figure *a, const struct figure *b)
{
	return !strcmp(a->selector, b->selector) && !strcmp(a->filter ?: "", b->filter ?: "");
}

static int add_stored(struct probes *probes, const struct figure_list *stored, struct error *err)
{
	figures_for_each(figure, stored) {
		const struct figure *first = stored->items;

		while (!same_selection(first, figure))
			first++;
		if (first == figure &&
		    add_optional(probes, figure->selector, figure->filter, err) < 0) {
			err->usage = false;
			return error_prefix(err, "%s", probes->result->baseline);
		}
	}
	return 0;
}

static int add_defaults(struct probes *probes, struct error *err)
{
	if (probes->source == USE_VALGRIND)
		return add_optional(probes, "page-faults", NULL, err);
	for (size_t i = 0; i < ARRAY_SIZE(default_events); i++)
		TRY(add_optional(probes, default_events[i], NULL, err));
	if (probes->refused || probes->source == USE_WAIT4)
		TRY(add_optional(probes, "context-switches", NULL, err));
	return 0;
}

/* A rule is for the figure of that name, or else for that event at any level. An event that is not
 * measured yet is added. */
static int apply_rule(struct probes *probes, struct gate_rule *rule, struct error *err)
{
	AUTO(buf_done) struct buf spelled = { 0 };

	probes_spell_out(&spelled, rule->event);
	if (spelled.failed)
		return error_no_memory(err);

	const char *wanted = buf_text(&spelled);

	for (int by_event = 0; by_event < 2; by_event++) {
		bool found = false;

		figures_for_each(figure, &probes->result->figures) {
			if (figure->missing ||
			    strcmp(by_event ? figure->event : figure->name, wanted))
				continue;
			TRY(take_rule(rule, figure, NULL, err));
			found = true;
		}
		if (found)
			return 0;
	}
	return probes_add(probes, &(struct probe_request){ wanted, NULL, take_rule, rule }, err);
}

static bool sees_regions(const struct figure *figure)
{
	return figure->source == SOURCE_PERF || figure->source == SOURCE_VALGRIND;
}

static bool is_gated_unasked(const struct figure *figure, const struct gate_options *options)
{
	return !figure->noisy && (sees_regions(figure) || !gate_has_region(options));
}

static int apply_default_increase(struct figure_list *figures, const struct gate_options *options,
				  const struct gate_rule *general, struct error *err)
{
	figures_for_each(figure, figures) {
		if (figure->increase.given || figure->missing ||
		    !(figure->named || is_gated_unasked(figure, options)))
			continue;
		figure->increase = DEFAULT_INCREASE;
		if (general)
			TRY(rule_amount(general, figure->unit, &figure->increase, err));
	}
	return 0;
}

static int apply_rules(struct probes *probes, const struct gate_options *options, struct error *err)
{
	const struct gate_rule *general = NULL;

	for (size_t i = 0; i < options->rules.count; i++) {
		if (options->rules.items[i].event)
			TRY(apply_rule(probes, &options->rules.items[i], err));
		else
			general = &options->rules.items[i];
	}
	if (!gate_compares(options))
		return 0;
	return apply_default_increase(&probes->result->figures, options, general, err);
}

/* The one of `figures` that is most like `wanted`, or NULL if none is of its event. */
static struct figure *counterpart(const struct figure_list *figures, const struct figure *wanted)
{
	struct figure *best = NULL;

	figures_for_each(figure, figures)
		if (figure_same_event(figure, wanted) &&
		    (!best || !strcmp(figure->levels, wanted->levels)))
			best = figure;
	return best;
}

static int check_comparable(const struct figure *now, const struct figure *stored,
			    struct error *err)
{
	int rc = 0;

	if (!stored) {
		rc = error_plain(err, ENOENT, "the baseline was taken without %s%s", now->name,
				 now->filter ? " under this filter" : "");
		error_hint(err, now->source == SOURCE_VALGRIND
					? "save it again with --source valgrind"
					: "save it again with the same events, or leave out -e to "
					  "use its own");
	} else if (stored->source != now->source) {
		rc = error_plain(err, EINVAL,
				 "the baseline has %s from %s, and here it comes from %s, which "
				 "counts differently",
				 now->event, source_names[stored->source],
				 source_names[now->source]);
		error_hint(err, "save it again here, or use --source %s for both",
			   stored->source == SOURCE_VALGRIND || now->source == SOURCE_VALGRIND
				   ? "valgrind"
				   : "wait4");
	} else if (strcmp(stored->levels, now->levels)) {
		rc = error_plain(err, EINVAL,
				 "the baseline has %s at other privilege levels: %s there, %s here",
				 now->event, stored->levels, now->levels);
		error_hint(err, "save it again as this user, or use -e %s:u for both", now->event);
	}
	return rc;
}

static int pair(struct gate_result *result, struct figure *figure, const struct figure_list *stored,
		struct error *err)
{
	struct figure *old = counterpart(stored, figure);
	struct error why;

	if (check_comparable(figure, old, &why) == 0) {
		figure->base = old->now;
		old->now = (struct series){ 0 };
		figure->base_costs = function_costs_share(&old->costs);
		figure->required |= figure->increase.given;
		if (figure->noisy && figure->increase.given)
			result_warn(result,
				    "%s drifts from job to job, which a stored baseline cannot "
				    "show; --versus is safer",
				    figure->name);
		return 0;
	}
	/* One that is measured only for its limit needs no counterpart. */
	if (figure->increase.given && (old || figure->named || !figure->limited))
		return require(figure, &why, err);
	if (old)
		result_say(result, "%s is not compared: %s", figure->name, why.message);
	return 0;
}

/* Accounts for a figure of the baseline that nothing was paired with. */
static int check_unpaired(struct gate_result *result, const struct figure *old, bool by_choice,
			  struct error *err)
{
	const struct figure *now = counterpart(&result->figures, old);

	if (old->noisy)
		return 0;
	if (by_choice) {
		result_say(result, "the baseline also has %s, which -e leaves out", old->name);
		return 0;
	}
	figures_for_each(figure, &result->figures)
		if (!now && figure->missing && same_selection(figure, old))
			now = figure;
	if (now && !now->missing)
		TRY(check_comparable(now, old, err));

	int rc = error_plain(err, ENODATA, "the baseline has %s, which cannot be counted here: %s",
			     old->name,
			     now && now->missing ? now->missing : "there is no such event");

	error_hint(err, "name the others with -e to gate without it, or save the baseline here");
	return rc;
}

static int pair_all(struct gate_result *result, const struct figure_list *stored, bool by_choice,
		    struct error *err)
{
	figures_for_each(figure, &result->figures)
		if (!figure->missing)
			TRY(pair(result, figure, stored, err));
	figures_for_each(old, stored)
		if (old->now.count)
			TRY(check_unpaired(result, old, by_choice, err));
	return 0;
}

static int check_region(struct gate_result *result, struct error *err)
{
	AUTO(buf_done) struct buf whole = { 0 };
	bool seen = false;

	figures_for_each(figure, &result->figures) {
		if (!figure->missing && sees_regions(figure))
			seen = true;
		else if (!figure->missing)
			buf_printf(&whole, "%s%s", whole.size ? ", " : "", figure->name);
	}
	if (seen) {
		result_say(result, "these cover the whole run, not the region: %s",
			   buf_text(&whole));
		return 0;
	}

	int rc = error_plain(err, ENOTSUP,
			     "a region needs counters or Valgrind, and no figure here has either");

	error_hint(err, "add --source valgrind");
	return rc;
}

int choose_figures(struct probes *probes, const struct gate_options *options,
		   struct benchmark *stored, struct error *err)
{
	const struct event_steps *steps = &options->events.steps;

	probes->source = options->source;
	if (stored && options->source == USE_ANY)
		figures_for_each(figure, &stored->figures)
			if (figure->source == SOURCE_VALGRIND)
				probes->source = USE_VALGRIND;
	if (options->source == USE_VALGRIND)
		TRY(probes_add(probes, &(struct probe_request){ "instructions", NULL, take_named },
			       err));
	if (steps->count)
		TRY(add_named(probes, steps, err));
	else if (stored)
		TRY(add_stored(probes, &stored->figures, err));
	else
		TRY(add_defaults(probes, err));
	TRY(add_optional(probes, "wall-time,cpu-time,peak-rss", NULL, err));
	TRY(apply_rules(probes, options, err));
	if (gate_has_region(options))
		TRY(check_region(probes->result, err));
	return stored ? pair_all(probes->result, &stored->figures, steps->count, err) : 0;
}
