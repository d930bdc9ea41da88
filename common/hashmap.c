#include "common/hashmap.h"

#include <string.h>

#include "common/shortage.h"

uint64_t hash_bytes(const void *data, size_t size)
{
	const uint8_t *bytes = data;
	uint64_t hash = hash_mix(size), word;

	for (; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = hash_mix(hash + word) + 1;
	}
	if (!size)
		return hash;
	for (word = 0; size;)
		word = word << 8 | bytes[--size];
	return hash_mix(hash + word) + 1;
}

uint64_t hash_fixed(uint64_t key, const void *data, size_t size)
{
	for (size_t i = 0; i < size; i++)
		key = (key ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
	return key;
}

static int grow(struct hashmap *map)
{
	struct hashmap grown = { .capacity = map->capacity ? map->capacity * 2 : 8,
				 .count = map->count };

	grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
	if (!grown.slots)
		return shortage_note(-ENOMEM);
	hashmap_for_each(slot, map)
		*hashmap_probe(&grown, slot->key) = *slot;
	free(map->slots);
	*map = grown;
	return 0;
}

int hashmap_put(struct hashmap *map, uint64_t key, void *value)
{
	if ((map->count + 1) * 4 > map->capacity * 3 && !hashmap_get(map, key))
		TRY(grow(map));

	struct hashmap_slot *slot = hashmap_probe(map, key);

	map->count += !slot->value;
	*slot = (struct hashmap_slot){ key, value };
	return 0;
}

void *hashmap_get_or_add(struct hashmap *map, uint64_t key, size_t size)
{
	void *value = hashmap_get(map, key);

	if (!value && (value = calloc(1, size)) && hashmap_put(map, key, value) < 0)
		free(TAKE(value));
	return value;
}

void *hashmap_remove(struct hashmap *map, uint64_t key)
{
	void *value = hashmap_get(map, key);

	if (!value)
		return NULL;

	size_t mask = map->capacity - 1;
	size_t hole = (size_t)(hashmap_probe(map, key) - map->slots);

	/* Pull later entries back over the hole, so that no probe stops short of them. */
	for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
		size_t home = hash_mix(map->slots[at].key) & mask;

		if (((at - home) & mask) >= ((at - hole) & mask)) {
			map->slots[hole] = map->slots[at];
			hole = at;
		}
	}
	map->slots[hole].value = NULL;
	map->count--;
	return value;
}

void hashmap_filter(struct hashmap *map, bool (*keep)(void *context, void *value), void *context)
{
	size_t free_slot = 0;

	if (!map->count)
		return;
	while (map->slots[free_slot].value)
		free_slot++;
	/* A removal pulls later entries back, but none over a free slot. */
	for (size_t i = 1; i < map->capacity; i++) {
		struct hashmap_slot *slot = &map->slots[(free_slot + i) & (map->capacity - 1)];

		while (slot->value && !keep(context, slot->value))
			hashmap_remove(map, slot->key);
	}
}

void hashmap_clear(struct hashmap *map)
{
	if (map->count)
		memset(map->slots, 0, map->capacity * sizeof(*map->slots));
	map->count = 0;
}

void hashmap_done(struct hashmap *map)
{
	free(map->slots);
	*map = (struct hashmap){ 0 };
}

void hashmap_done_with_values(struct hashmap *map)
{
	hashmap_for_each(slot, map)
		free(slot->value);
	hashmap_done(map);
}

struct hashmap_slot *hashmap_next(const struct hashmap *map, const struct hashmap_slot *slot)
{
	for (size_t at = slot ? (size_t)(slot - map->slots) + 1 : 0; at < map->capacity; at++)
		if (map->slots[at].value)
			return &map->slots[at];
	return NULL;
}
