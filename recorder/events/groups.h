/* recorder/events/groups.h: what the events of a group must have in common. */
#pragma once
#include "recorder/events/draft.h"
#include "recorder/events/pmu.h"

/* Gives each event its role, and makes slots the leader of a group that has top-down metrics. */
int groups_arrange(struct drafts *drafts, struct pmus *pmus, struct error *err);

/* Adjusts the configured drafts of each group to its :S, and refuses one that the kernel would. */
int groups_reconcile(struct drafts *drafts, const struct plan_scope *scope, struct error *err);
