#include "recorder/compact/key_table.h"

#include <string.h>

struct key_entry *key_table_get(struct key_table *table, const void *key, size_t size)
{
	uint64_t hash = hash_bytes(key, size);
	size_t place = table->entries.size;
	struct key_entry *entry;

	for (void *found; (found = hashmap_get(&table->places, hash)); hash++) {
		entry = key_table_at(table, (uintptr_t)found - 1);
		if (entry->size == size && !memcmp(entry->key, key, size))
			return entry;
	}
	entry = buf_extend(&table->entries, sizeof(*entry) + size);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the block moves as it grows */
	if (!entry || hashmap_put(&table->places, hash, (void *)(place + 1)) < 0) {
		table->entries.size = place;
		return NULL;
	}
	*entry = (struct key_entry){ .size = size };
	memcpy(entry->key, key, size);
	return entry;
}

void key_table_clear(struct key_table *table)
{
	buf_clear(&table->entries);
	hashmap_clear(&table->places);
}

void key_table_done(struct key_table *table)
{
	buf_done(&table->entries);
	hashmap_done(&table->places);
}
