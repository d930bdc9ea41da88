#include "recorder/profile/difference.h"

#include <math.h>
#include <stdio.h>

struct subject subject_of(const struct view *view, const struct profile_event *event)
{
	struct subject subject = { view->profile->labels, event,
				   view->base ? profile_find_event(view->base, event->name) : NULL,
				   1 };

	if (view->normalize && subject.base && subject.base->weight && event->weight)
		subject.scale = (double)event->weight / (double)subject.base->weight;
	return subject;
}

static int add_functions(struct matcher *match, enum match_side side,
			 const struct profile_event *event)
{
	stacks_for_each(stack, event)
		for (size_t i = 0; i < stack->depth; i++)
			TRY(match_add(match, side, stack->frames[i]));
	return 0;
}

int subject_match(const struct subject *subject, struct matcher *match)
{
	if (!subject->base)
		return 0;
	TRY(add_functions(match, MATCH_BASE, subject->base));
	TRY(add_functions(match, MATCH_NOW, subject->now));
	return match_finish(match);
}

double subject_change_percent(const struct subject *subject, double change)
{
	return percent_of(change / subject->scale, subject->base->weight);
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
