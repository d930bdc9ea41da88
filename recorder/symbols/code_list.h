/* recorder/symbols/code_list.h: names for addresses that may be used again, as a JIT's and a
 * module's are. Its ranges may overlap. A zeroed list is empty. */
#pragma once
#include "common/buf.h"

struct code_entry {
	uint64_t start, end;
	uint64_t order; /* of several at one address, the highest stands */
	uint64_t since; /* it does not count before this time */

	/* The list sets these. */
	uint64_t reach;
	size_t name;
};

struct code_list {
	struct code_entry *items;
	size_t count, capacity;
	size_t sorted; /* the rest are searched one by one */
	struct buf names;
};

/* An empty name hides those of lower order. Returns 0 or -ENOMEM. */
int code_list_add(struct code_list *list, struct code_entry entry, const char *name);

/* Call it after a run of additions, to keep searches quick. */
void code_list_settle(struct code_list *list);
void code_list_done(struct code_list *list);

struct code_match {
	const struct code_entry *entry; /* or NULL */
	const char *name;               /* or NULL, if that is empty */
	bool reused;                    /* the address has several names, at whatever times */
};

struct code_match code_list_find(const struct code_list *list, uint64_t address, uint64_t time);

static inline size_t code_list_bytes(const struct code_list *list)
{
	return list->count * sizeof(*list->items) + list->names.size;
}
