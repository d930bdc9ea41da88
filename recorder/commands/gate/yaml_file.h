/* recorder/commands/gate/yaml_file.h: a YAML file as a tree, read by libyaml, which is loaded only
 * for that. */
#pragma once
#include "common/error.h"

enum yaml_kind {
	YAML_TEXT,
	YAML_LIST,
	YAML_MAP
};

struct yaml_item {
	enum yaml_kind kind;
	size_t line;
	const char *text;         /* "" for what is not text */
	struct yaml_item **items; /* ends with NULL; a map has each key, and then its value */
	size_t count;
};

/* A zeroed one is empty. */
struct yaml_file {
	const char *path; /* borrowed */
	struct yaml_item *root;
	struct yaml_item *all;
	size_t count;
};

/* Refuses a map with a key twice. An alias may make a circle, so walk to a fixed depth. */
int yaml_file_read(struct yaml_file *file, const char *path, struct error *err);
void yaml_file_done(struct yaml_file *file);

/* Puts the item's place before the message of `err`, and returns its negated code. */
int yaml_blame(const struct yaml_file *file, const struct yaml_item *item, struct error *err);

#define yaml_refuse(file, item, err, ...) \
	(error_fill(err, EINVAL, false, __VA_ARGS__), yaml_blame(file, item, err), -EINVAL)
