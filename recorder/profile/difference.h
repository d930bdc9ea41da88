/* recorder/profile/difference.h: what changed between two profiles. */
#pragma once
#include "common/units.h"
#include "recorder/profile/match.h"
#include "recorder/profile/view.h"

struct weights {
	uint64_t total, self;
	uint64_t states[STATE_COUNT]; /* the parts of the total */
};

static inline void weights_add_total(struct weights *weights, const struct stack *stack)
{
	weights->total += stack->weight;
	weights->states[stack->state] += stack->weight;
}

/* Pairs an event with the base's event of the same name, if there is one. */
struct event_pair pair_event(const struct view *view, const struct profile_event *event);

/* Matches the functions of the two events. With no base, it leaves `match` empty. Returns 0 or
 * -ENOMEM. */
int pair_match(const struct event_pair *pair, struct matcher *match);

static inline double pair_change(const struct event_pair *pair, uint64_t base, uint64_t now)
{
	return (double)now - pair->scale * (double)base;
}

/* A change as a percentage of the whole base, so that the changes in Self add up to that of the
 * whole. It is 0 for an empty base. */
double pair_change_percent(const struct event_pair *pair, double change);

/* A weight, or with `with_sign` a change of one: a count, or a time. */
struct unit_text format_weight(bool in_ns, double weight, bool with_sign);
