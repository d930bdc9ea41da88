/* recorder/profile/difference.h: what changed between two profiles. */
#pragma once
#include "common/units.h"
#include "recorder/profile/match.h"
#include "recorder/profile/view.h"

struct weights {
	uint64_t total, self;
};

/* Pairs an event with the base's event of the same name, if there is one. */
struct subject subject_of(const struct view *view, const struct profile_event *event);

/* Matches the functions of the two events. With no base, it leaves `match` empty. Returns 0 or
 * -ENOMEM. */
int subject_match(const struct subject *subject, struct matcher *match);

static inline double subject_change(const struct subject *subject, uint64_t base, uint64_t now)
{
	return (double)now - subject->scale * (double)base;
}

/* A change as a percentage of the whole base, so that the changes in Self add up to that of the
 * whole. It is 0 for an empty base. */
double subject_change_percent(const struct subject *subject, double change);

/* A weight, or with `with_sign` a change of one: a count, or a time. */
struct unit_text format_weight(bool in_ns, double weight, bool with_sign);
