/* recorder/commands/gate/conditions.h: the host and settings that a measurement was taken under. */
#pragma once
#include "common/json.h"
#include "recorder/commands/gate/launch.h"

/* Fills result->conditions, and warns if ASLR could not be turned off. */
int conditions_take(struct gate_result *result, const struct launcher *launcher, struct error *err);

/* Sets one that only the runs can tell. */
int conditions_set(struct gate_result *result, enum condition condition, const char *value,
		   struct error *err);

/* Fails if `stored` is of another part of the program. */
int conditions_check_region(const struct gate_options *options, const struct conditions *stored,
			    struct error *err);

/* Warns of each difference from `stored`. */
void conditions_compare(struct gate_result *result, const struct conditions *stored);

json_t *conditions_to_json(const struct conditions *conditions);

/* Whatever `object` lacks stays unknown. */
int conditions_from_json(const json_t *object, struct conditions *ret, struct error *err);
