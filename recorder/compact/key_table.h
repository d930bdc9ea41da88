/* recorder/compact/key_table.h: a number for each of some keys of any length, kept in one block of
 * memory in the order of their coming. A zeroed table is empty. */
#pragma once
#include "common/buf.h"
#include "common/hashmap.h"

struct key_entry {
	uint64_t value;
	uint64_t size; /* of the key, a multiple of 8 */
	uint64_t key[];
};

struct key_table {
	struct buf entries;
	struct hashmap places; /* by hash: an entry's place, plus 1 */
};

/* Finds a key, or adds it with the value 0. The result lasts until the next call, but its place
 * until the table is cleared. NULL without memory. */
struct key_entry *key_table_get(struct key_table *table, const void *key, size_t size);

static inline size_t key_table_place(const struct key_table *table, const struct key_entry *entry)
{
	return (size_t)((const uint8_t *)entry - table->entries.data);
}

static inline struct key_entry *key_table_at(const struct key_table *table, size_t place)
{
	return place < table->entries.size ? (struct key_entry *)(table->entries.data + place)
					   : NULL;
}

#define key_table_for_each(entry, table)                              \
	for (struct key_entry *entry = key_table_at(table, 0); entry; \
	     entry = key_table_at(table,                              \
				  key_table_place(table, entry) + sizeof(*entry) + entry->size))

static inline size_t key_table_bytes(const struct key_table *table)
{
	return table->entries.size + 2 * table->places.count * sizeof(struct hashmap_slot);
}

/* Empties the table and keeps its memory. */
void key_table_clear(struct key_table *table);
void key_table_done(struct key_table *table);
