/* recorder/events/resolve.h: the names in an event list become encodings, by what the host has. */
#pragma once
#include "recorder/events/draft.h"
#include "recorder/events/pmu.h"

/* Appends the events of the list `text`. One name can give several: a tracepoint with wildcards,
 * or an event that several PMUs have. `pmus` is loaded only if a name needs it. */
int resolve_list(const char *text, const struct plan_scope *scope, struct pmus *pmus,
		 struct drafts *drafts, struct error *err);
