/* recorder/events/configure.h: the options, modifiers and terms of each event become its attr.
 * What lrec does in place of what was asked is said. */
#pragma once
#include "recorder/events/draft.h"

/* Completes the attr of every draft, all but its sideband bits and the id in its samples. */
int configure_drafts(struct drafts *drafts, const struct event_options *options,
		     const struct plan_scope *scope, struct error *err);

/* The attr of a dummy, with the sample fields that the options give every event. */
union attr configure_dummy(const struct event_options *options, const struct plan_scope *scope);
