/* recorder/events/groups.h: what the events of a group must have in common. */
#pragma once
#include "recorder/events/draft.h"

/* Adjusts the configured drafts of each group to its :S, and refuses one that the kernel would. */
int groups_reconcile(struct drafts *drafts, const struct plan_scope *scope, struct error *err);
