/* common/json.h: the one way that JSON leaves lrec, through Jansson. */
#pragma once
#include <jansson.h>

#include "common/outfile.h"

/* Has every allocation that fails inside Jansson noted as a shortage. Call it once, first. */
void json_init(void);

/* A string from bytes that need not be UTF-8 (see text_add_utf8), or null for NULL. */
json_t *json_text(const char *text);

/* An integer, or a real past 2^63. */
json_t *json_count(uint64_t value);

struct json_member {
	const char *key;
	json_t *value;
};

/* An object of { "key", value } pairs in order. It takes the values, and is NULL if any is. */
#define JSON_OBJECT(...) json_object_of((const struct json_member[]){ __VA_ARGS__{ NULL } })
json_t *json_object_of(const struct json_member *members);

/* These take over `document`. NULL, as json_pack() gives without memory, is an error. */
int json_finish(struct outfile *out, json_t *document, struct error *err);
int json_save(const char *path, json_t *document, struct error *err); /* "-" is standard output */
