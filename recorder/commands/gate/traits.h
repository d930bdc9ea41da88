/* recorder/commands/gate/traits.h: what a gate needs to know of an event, from its attr and name
 * alone. */
#pragma once
#include "recorder/commands/gate/launch.h"
#include "recorder/events/plan.h"

#define EVENT_MODIFIERS "ukhGHpPISDeWb"

/* Its name with no alias and no modifiers. The caller frees it. NULL without memory. */
char *trait_usual_name(const struct event *event);

/* The privilege levels that it counts: "user", "user+kernel", ... */
char *trait_levels(const struct event *event); /* malloc'd */

enum figure_unit trait_unit(const struct event *event);

/* Whether its total depends on what else the machine is doing. */
bool trait_is_noisy(const struct event *event);

/* Whether its total rises with the work that user code does. */
bool trait_is_cpu_work(const struct event *event);

/* Whether it is what Valgrind counts. */
bool trait_is_user_instructions(const struct event *event);

/* Whether no program can run without it firing, so that a total of 0 means a broken counter. */
bool trait_always_fires(const struct event *event);

/* Whether both are one generic event, on different kinds of core of a hybrid CPU. */
bool trait_twins(const struct event *a, const struct event *b);

/* What wait4 offers in its place, or USAGE_COUNT. */
enum usage_field trait_usage_field(const struct event *event);
