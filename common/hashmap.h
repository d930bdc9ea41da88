/* common/hashmap.h: a map from any 64-bit key to a pointer that is not NULL.
 * A zeroed map is empty. It does not own its values, and it does no locking. */
#pragma once
#include "common/base.h"

struct hashmap_slot {
	uint64_t key;
	void *value; /* NULL in a free slot */
};

struct hashmap {
	struct hashmap_slot *slots;
	size_t capacity; /* 0 or a power of two */
	size_t count;
};

/* The finaliser of SplitMix64: a bijection that spreads every bit. */
static inline uint64_t hash_mix(uint64_t value)
{
	value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
	value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
	return value ^ (value >> 31);
}

/* FNV-1a, which is slower, but fixed: files hold it. `key` starts as HASH_FIXED_START. */
#define HASH_FIXED_START UINT64_C(0xcbf29ce484222325)
uint64_t hash_fixed(uint64_t key, const void *data, size_t size);

/* Turns bytes into a key. Different bytes can give the same key. */
uint64_t hash_bytes(const void *data, size_t size);

/* The slot that holds `key`, or the free one where it belongs. The map must have slots. */
static inline struct hashmap_slot *hashmap_probe(const struct hashmap *map, uint64_t key)
{
	size_t at = hash_mix(key) & (map->capacity - 1);

	while (map->slots[at].value && map->slots[at].key != key)
		at = (at + 1) & (map->capacity - 1);
	return &map->slots[at];
}

static inline void *hashmap_get(const struct hashmap *map, uint64_t key)
{
	return map->count ? hashmap_probe(map, key)->value : NULL;
}

/* Adds or replaces. Returns 0 or -ENOMEM. */
int hashmap_put(struct hashmap *map, uint64_t key, void *value);

/* Gives the key's value. A new key gets `size` zeroed bytes from malloc(), or NULL is given. */
void *hashmap_get_or_add(struct hashmap *map, uint64_t key, size_t size);

/* Returns the value that was removed, or NULL. */
void *hashmap_remove(struct hashmap *map, uint64_t key);

/* Removes each entry for which `keep` is false. That may free the value, but not change the map. */
void hashmap_filter(struct hashmap *map, bool (*keep)(void *context, void *value), void *context);

/* Empties the map and keeps its memory. */
void hashmap_clear(struct hashmap *map);
void hashmap_done(struct hashmap *map);
void hashmap_done_with_values(struct hashmap *map); /* gives each to free() */

/* The first used slot after `slot`, or from the start for NULL. */
struct hashmap_slot *hashmap_next(const struct hashmap *map, const struct hashmap_slot *slot);

/* The body may not add or remove keys. */
#define hashmap_for_each(slot, map)                                     \
	for (struct hashmap_slot *slot = hashmap_next(map, NULL); slot; \
	     slot = hashmap_next(map, slot))
