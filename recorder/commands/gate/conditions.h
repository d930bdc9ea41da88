/* recorder/commands/gate/conditions.h: the host and settings that a measurement was taken under. */
#pragma once
#include "common/json.h"
#include "recorder/commands/gate/launch.h"

/* Fills result->conditions, and warns if ASLR could not be turned off. */
int conditions_take(struct gate_result *result, const struct launcher *launcher, struct error *err);

/* Warns of each difference from `stored`. */
void conditions_compare(struct gate_result *result, const struct conditions *stored);

json_t *conditions_to_json(const struct conditions *conditions);

/* Whatever `object` lacks stays unknown. */
int conditions_from_json(const json_t *object, struct conditions *ret, struct error *err);
