/* recorder/stacks/stacks.h: what becomes of a live capture's user stacks, as the capture loop sees
 * it. The main thread makes every call. */
#pragma once
#include "common/feature_set.h"
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/cli/json.h"
#include "recorder/cli/option.h"

/* Zeroed means nothing was given. */
struct stacks_options {
	bool no_trim;
};

extern const struct option_group stacks_option_group;

/* Everything here is borrowed until stacks_free(). */
struct stacks_setup {
	const struct stacks_options *options;
	const struct schema *schema; /* of the records that come in */
};

struct stacks;

int stacks_new(const struct stacks_setup *setup, struct stacks **ret, struct error *err);
void stacks_free(struct stacks *stacks); /* takes NULL */

/* The events as the file shows them, which parses the records that come out. */
const struct schema *stacks_schema(const struct stacks *stacks);

/* The stage, whose `next` the caller sets, or NULL if no event samples stacks. */
struct stage *stacks_stage(struct stacks *stacks);

/* Says in the file's VERSION what was done to the stacks. */
void stacks_mark_version(const struct stacks *stacks, struct features *features);

/* Says its lines of the closing report, and gives the summary's "stacks" object. */
void stacks_report(const struct stacks *stacks);
json_t *stacks_summary(const struct stacks *stacks);
