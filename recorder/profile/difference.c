#include "recorder/profile/difference.h"

#include <math.h>
#include <stdio.h>

struct event_pair pair_event(const struct view *view, const struct profile_event *event)
{
	struct event_pair pair = { view->profile->labels,
				   event,
				   view->base ? profile_find_event(view->base, event->name) : NULL,
				   1,
				   profile_sample_word(view->profile),
				   view->short_names == CHOICE_NO };

	/* By the whole captures, or whatever is in focus would never have changed. */
	uint64_t now = event->whole_weight ?: event->weight;
	uint64_t base = pair.base ? pair.base->whole_weight ?: pair.base->weight : 0;

	if (view->normalize && base && now)
		pair.scale = (double)now / (double)base;
	return pair;
}

static int add_functions(struct matcher *match, enum match_side side,
			 const struct profile_event *event)
{
	stacks_for_each(stack, event)
		for (size_t i = 0; i < stack->depth; i++)
			TRY(match_add(match, side, stack->frames[i]));
	return 0;
}

int pair_match(const struct event_pair *pair, struct matcher *match)
{
	if (!pair->base)
		return 0;
	TRY(add_functions(match, MATCH_BASE, pair->base));
	TRY(add_functions(match, MATCH_NOW, pair->now));
	return match_finish(match);
}

double pair_change_percent(const struct event_pair *pair, double change)
{
	return percent_of(change / pair->scale, pair->base->weight);
}

struct unit_text format_weight(bool in_ns, double weight, bool with_sign)
{
	double size = round(fabs(weight));
	uint64_t whole = size < 0x1p64 ? (uint64_t)size : UINT64_MAX;
	const char *sign = weight < 0 ? "-" : "+";
	struct unit_text result;

	(void)snprintf(result.text, sizeof(result.text), "%s%.30s", with_sign && whole ? sign : "",
		       (in_ns && whole ? format_duration(whole) : format_count(whole)).text);
	return result;
}
