#include "recorder/profile/labels.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

const char *path_tail(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash && slash[1] ? slash + 1 : path;
}

size_t unmarked_length(const char *name)
{
	size_t length = strlen(name), mark = strlen(INLINED_MARK);

	return length > mark && !strcmp(name + length - mark, INLINED_MARK) ? length - mark
									    : length;
}

static bool is_same(const struct label *a, const struct label *b)
{
	return a->unknown == b->unknown && !strcmp(a->name, b->name) &&
	       !strcmp(a->detail, b->detail);
}

static struct label *insert(struct labels *labels, uint64_t key, const struct label *wanted)
{
	size_t name_size = strlen(wanted->name) + 1, detail_size = strlen(wanted->detail) + 1;
	AUTO_FREE struct label *label = malloc(sizeof(*label) + name_size + detail_size);

	if (!label || ARRAY_RESERVE(labels->items, labels->capacity, labels->count + 1) < 0 ||
	    hashmap_put(&labels->by_text, key, label) < 0)
		return NULL;

	char *text = (char *)(label + 1);

	*label = *wanted;
	label->name = memcpy(text, wanted->name, name_size);
	label->detail = memcpy(text + name_size, wanted->detail, detail_size);
	label->id = label->title = label->function = (uint32_t)labels->count;
	labels->items[labels->count++] = label;
	return TAKE(label);
}

static struct label *intern(struct labels *labels, const struct label *wanted, bool *ret_new)
{
	uint64_t key = hash_bytes(wanted->name, strlen(wanted->name)) +
		       3 * hash_bytes(wanted->detail, strlen(wanted->detail));
	struct label *label;

	while ((label = hashmap_get(&labels->by_text, key)) && !is_same(label, wanted))
		key++;
	*ret_new = !label;
	label = label ?: insert(labels, key, wanted);
	labels->failed |= !label;
	return label;
}

static uint32_t find_title(struct labels *labels, const struct label *label)
{
	struct label wanted = { label->name, "" };
	char name[sizeof(UNKNOWN_NAME) + NAME_MAX + 1];
	bool is_new;

	if (label->unknown && *label->detail && !strcmp(label->name, UNKNOWN_NAME)) {
		(void)snprintf(name, sizeof(name), UNKNOWN_NAME " %s", path_tail(label->detail));
		wanted.name = name;
	}

	const struct label *title = intern(labels, &wanted, &is_new);

	return title ? title->id : label->id;
}

uint32_t labels_add(struct labels *labels, struct label wanted)
{
	bool is_new;

	wanted.detail = wanted.detail ?: "";

	struct label *label = intern(labels, &wanted, &is_new);

	if (label && is_new)
		label->title = find_title(labels, label);
	return label ? label->id : 0;
}

struct label *labels_add_place(struct labels *labels, uint32_t function, size_t size)
{
	AUTO_FREE struct label *label = labels->failed ? NULL : malloc(size);

	if (!label || ARRAY_RESERVE(labels->items, labels->capacity, labels->count + 1) < 0)
		return NULL;
	*label = *label_at(labels, function);
	label->id = (uint32_t)labels->count;
	return labels->items[labels->count++] = TAKE(label);
}

void labels_done(struct labels *labels)
{
	for (size_t i = 0; i < labels->count; i++)
		free(labels->items[i]);
	free(labels->items);
	hashmap_done(&labels->by_text);
}
