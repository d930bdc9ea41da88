/* recorder/tasks/mappings.h: address spaces, as the MMAP records tell them.
 * A space is a persistent tree: a fork shares it whole, and a change copies one path through it.
 * One thread uses a pool and all its spaces. */
#pragma once
#include "common/hashmap.h"
#include "common/image_id.h"

/* Shared by all mappings with the same path and identity, and freed with the last. */
struct mapped_file {
	uint64_t key; /* mapped_file_key() */
	union file_identity identity;
	uint64_t mapped_at; /* the time of its newest mapping */
	size_t references;
	bool anonymous; /* readers look its code up in /tmp/perf-PID.map */
	char path[];
};

struct mapping {
	uint64_t start, end, offset;
	struct mapped_file *file;
	uint32_t pid; /* of the process that made it, which may be an ancestor */
	uint32_t flags;
	uint16_t misc;
	uint8_t prot;
	uint8_t type; /* PERF_RECORD_MMAP or PERF_RECORD_MMAP2 */
};

/* A zeroed pool is empty. */
struct mapping_pool {
	struct hashmap files;
	size_t bytes; /* of all its spaces and files */
	bool failed;  /* memory ran out, and mappings were dropped */
};

/* NULL is the empty space. */
struct space;

uint64_t mapped_file_key(const union file_identity *identity, const char *path);

/* Adds the mapping in a whole MMAP or MMAP2 record, over whatever was there. Returns it, valid
 * until the space next changes, or NULL if it is empty or memory ran out. */
const struct mapping *space_map(struct mapping_pool *pool, struct space **space,
				const struct perf_event_header *record, uint64_t time);

/* The same for a copy of a mapping of any space in the pool. */
const struct mapping *space_put(struct mapping_pool *pool, struct space **space,
				const struct mapping *mapping);

/* Fills in a mapping's record up to its path, and returns that size. */
size_t mapping_to_record(const struct mapping *mapping, uint32_t pid, uint32_t tid,
			 struct mmap2_record *ret);

/* Whether it is of a jit-PID.dump, which is how perf inject --jit finds one. */
bool mapping_is_jitdump(const struct mapping *mapping);

struct space *space_share(struct space *space);
void space_release(struct mapping_pool *pool, struct space **space);

/* The lowest mapping that ends above `address`, or NULL. */
const struct mapping *space_next(const struct space *space, uint64_t address);

static inline const struct mapping *space_find(const struct space *space, uint64_t address)
{
	const struct mapping *mapping = space_next(space, address);

	return mapping && mapping->start <= address ? mapping : NULL;
}

/* Whether a mapping, of any space in the same pool, is in `space` with all the same details. */
bool space_has(const struct space *space, const struct mapping *mapping);

/* Whether every address that `other` maps is mapped in `space`. */
bool space_covers(const struct space *space, const struct space *other);

#define space_for_each(mapping, space)                                      \
	for (const struct mapping *mapping = space_next(space, 0); mapping; \
	     mapping = space_next(space, mapping->end))
