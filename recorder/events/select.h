/* recorder/events/select.h: the event options, taken in order, become drafts. */
#pragma once
#include "recorder/events/draft.h"

/* Fills zeroed `drafts`, with the default event if none was chosen. Those that only switch the
 * output come last. */
int select_events(const struct event_options *options, const struct plan_scope *scope,
		  struct drafts *drafts, struct error *err);
