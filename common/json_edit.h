/* common/json_edit.h: adding to JSON values, with one check at the end.
 * Each takes over `value`. A failure leaves NULL, which spoils whatever it is put into. */
#pragma once
#include "common/json.h"

static inline void json_append(json_t **array, json_t *value)
{
	if (json_array_append_new(*array, value) < 0)
		json_decref(TAKE(*array));
}

static inline void json_set(json_t **object, const char *key, json_t *value)
{
	if (json_object_set_new(*object, key, value) < 0)
		json_decref(TAKE(*object));
}
