/* The sorted part is an interval tree: the middle of each range is the root of that range, and its
 * `reach` is the highest end under it. */
#include "recorder/symbols/code_list.h"

#include <string.h>

#define UNSORTED_LEAST 256

int code_list_add(struct code_list *list, struct code_entry entry, const char *name)
{
	entry.name = list->names.size;
	buf_add(&list->names, name, strlen(name) + 1);
	if (list->names.failed)
		return -ENOMEM;
	TRY(ARRAY_RESERVE(list->items, list->capacity, list->count + 1));
	list->items[list->count++] = entry;
	return 0;
}

static int compare_starts(const void *left, const void *right)
{
	const struct code_entry *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

/* NOLINTNEXTLINE(misc-no-recursion): each call halves the range */
static uint64_t set_reach(struct code_entry *items, size_t count)
{
	if (!count)
		return 0;

	struct code_entry *root = &items[count / 2];
	uint64_t low = set_reach(items, count / 2), high = set_reach(root + 1, (count - 1) / 2);

	return root->reach = MAX(root->end, MAX(low, high));
}

void code_list_settle(struct code_list *list)
{
	if (list->count - list->sorted < UNSORTED_LEAST + list->sorted / 128)
		return;
	qsort(list->items, list->count, sizeof(*list->items), compare_starts);
	set_reach(list->items, list->count);
	list->sorted = list->count;
}

void code_list_done(struct code_list *list)
{
	free(list->items);
	buf_done(&list->names);
	*list = (struct code_list){ 0 };
}

struct code_search {
	const char *names;
	uint64_t address, time;
	const struct code_entry *met;
	struct code_match match;
};

static void consider(struct code_search *search, const struct code_entry *entry)
{
	const char *name = search->names + entry->name;
	struct code_match *match = &search->match;

	if (search->address < entry->start || search->address >= entry->end)
		return;
	if (search->met && strcmp(search->names + search->met->name, name) != 0)
		match->reused = true;
	search->met = entry;
	if (entry->since > search->time || (match->entry && match->entry->order > entry->order))
		return;
	match->entry = entry;
	match->name = *name ? name : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): each call halves the range */
static void descend(struct code_search *search, const struct code_entry *items, size_t count)
{
	if (!count || items[count / 2].reach <= search->address)
		return;

	const struct code_entry *root = &items[count / 2];

	descend(search, items, count / 2);
	if (root->start > search->address)
		return;
	consider(search, root);
	descend(search, root + 1, (count - 1) / 2);
}

struct code_match code_list_find(const struct code_list *list, uint64_t address, uint64_t time)
{
	struct code_search search = { (const char *)list->names.data, address, time };

	descend(&search, list->items, list->sorted);
	for (size_t i = list->sorted; i < list->count; i++)
		consider(&search, &list->items[i]);
	return search.match;
}
