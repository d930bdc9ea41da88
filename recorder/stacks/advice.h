/* recorder/stacks/advice.h: the stage that notices call graphs that will not be of use, and what
 * would mend them. It changes no record. It looks at the first few hundred samples and then at ever
 * fewer, so that a sample costs it next to nothing. */
#pragma once
#include "common/stage.h"
#include "recorder/events/plan.h"
#include "recorder/tasks/task_table.h"

/* Everything here is borrowed. */
struct advice_setup {
	const struct plan *plan;
	const struct schema *schema;    /* of the records that come in */
	const struct task_table *tasks; /* which a later stage brings up to each round's horizon */
};

/* Gives NULL if no event has a call graph. The caller sets `next`, and frees the stage by its
 * `free` hook. */
int advice_stage_new(const struct advice_setup *setup, struct stage **ret, struct error *err);

/* Says its lines of the closing report, if there is anything to say. */
void advice_report(const struct stage *stage);
