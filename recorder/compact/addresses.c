#include "recorder/compact/addresses.h"

#include <string.h>
#include <sys/mman.h>

#define RANGE_SIZE (4 * GIB)
#define MAPPING_BYTES 256 /* with its share of a path */

/* A position is a file offset, or for code that stays, an address. */
struct range_key {
	const struct mapped_file *file; /* `mappings` holds a reference */
	uint64_t first_position;
	uint64_t offset_less_position;
	uint32_t maker, flags;
	uint16_t misc, prot, type, stays;
};

struct address_range {
	bool stays;
	uint64_t first_position;
	uint64_t companion;
};

void addresses_clear(struct addresses *addresses)
{
	key_table_clear(&addresses->by_image);
	buf_clear(&addresses->ranges);
	space_release(addresses->pool, &addresses->mappings);
	addresses->mapping_count = 0;
}

void addresses_done(struct addresses *addresses)
{
	addresses_clear(addresses);
	key_table_done(&addresses->by_image);
	buf_done(&addresses->ranges);
}

size_t addresses_bytes(const struct addresses *addresses)
{
	return key_table_bytes(&addresses->by_image) + addresses->ranges.size +
	       addresses->mapping_count * MAPPING_BYTES;
}

/* Some runtimes keep their code in a file, but no loader maps one shared or writable. */
static bool may_be_jit_code(const struct mapping *mapping)
{
	const char *path = mapping->file->path;

	return (mapping->prot & PROT_EXEC) &&
	       (mapping->file->anonymous || (mapping->prot & PROT_WRITE) ||
		(mapping->flags & (MAP_SHARED | MAP_HUGETLB)) ||
		!strncmp(path, "[anon", strlen("[anon")) ||
		!strncmp(path, "/memfd:", strlen("/memfd:")));
}

/* Readers tell this from their own vDSO by its address, or by the process's files. */
static bool is_32_bit_vdso(const struct mapping *mapping)
{
	return mapping->end <= 4 * GIB && !strcmp(mapping->file->path, "[vdso]");
}

static bool is_file_of_code(const struct mapping *mapping)
{
	return *mapping->file->path == '/' && (mapping->prot & PROT_EXEC) &&
	       !may_be_jit_code(mapping);
}

static struct address_range *range_of(const struct addresses *addresses, uint64_t moved)
{
	return (struct address_range *)addresses->ranges.data +
	       (moved - ADDRESS_UNKNOWN) / RANGE_SIZE - 1;
}

/* Returns where the range starts, or 0 without memory. The caller's cap on memory keeps their
 * number far below what fits before ADDRESS_END. */
static uint64_t find_range(struct addresses *addresses, const struct range_key *key)
{
	struct key_entry *entry = key_table_get(&addresses->by_image, key, sizeof(*key));
	struct address_range range = { key->stays, key->first_position };

	if (entry && !entry->value) {
		buf_add(&addresses->ranges, &range, sizeof(range));
		entry->value = addresses->ranges.size / sizeof(range);
	}
	return entry && !addresses->ranges.failed ? ADDRESS_UNKNOWN + entry->value * RANGE_SIZE : 0;
}

/* Makes the mover's last mapping the part of `mapping` that shares a range with `address`. */
static bool enter_mapping(struct address_mover *mover, const struct mapping *mapping,
			  uint64_t address)
{
	struct addresses *addresses = mover->addresses;
	bool jit = may_be_jit_code(mapping), stays = jit || is_32_bit_vdso(mapping);
	uint64_t offset =
		mapping->file->anonymous ? address : address - mapping->start + mapping->offset;
	uint64_t position = stays ? address : offset, inside = position % RANGE_SIZE;
	uint64_t range = find_range(addresses,
				    &(struct range_key){ mapping->file, position - inside,
							 offset - position, jit ? mapping->pid : 0,
							 mapping->flags, mapping->misc,
							 mapping->prot, mapping->type, stays });

	if (!range)
		return false;
	mover->start = address - MIN(inside, address - mapping->start);
	mover->end = address + MIN(RANGE_SIZE - inside, mapping->end - address);
	mover->shift = range + inside - address;
	mover->met_jit_code |= jit;
	if (is_file_of_code(mapping) && !strstr(strrchr(mapping->file->path, '/'), ".so"))
		mover->program = mapping->file->key;

	struct mapping moved = *mapping;
	const struct mapping *had = space_find(addresses->mappings, range + inside);

	moved.start = mover->start + mover->shift;
	moved.end = mover->end + mover->shift;
	moved.offset = offset - (address - mover->start);
	moved.pid = jit ? mapping->pid : 0;
	if (!had) {
		addresses->mapping_count++;
		return space_put(addresses->pool, &addresses->mappings, &moved);
	}
	mover->start = MAX(moved.start, had->start) - mover->shift;
	mover->end = MIN(moved.end, had->end) - mover->shift;
	return true;
}

static bool add_companion(struct address_mover *mover, uint64_t moved)
{
	struct address_mover other = { mover->addresses, mover->space };

	space_for_each(mapping, mover->space) {
		if (!is_file_of_code(mapping))
			continue;
		if (!enter_mapping(&other, mapping, mapping->start))
			return false;
		range_of(mover->addresses, moved)->companion = mapping->start + other.shift;
		break;
	}
	return true;
}

uint64_t address_move(struct address_mover *mover, uint64_t address)
{
	if (address >= mover->start && address < mover->end)
		return address + mover->shift;

	const struct mapping *mapping = space_find(mover->space, address);

	if (!mapping || (mapping->file->anonymous && !(mapping->prot & PROT_EXEC)))
		return ADDRESS_UNKNOWN;
	if (enter_mapping(mover, mapping, address) &&
	    (!is_32_bit_vdso(mapping) || add_companion(mover, address + mover->shift)))
		return address + mover->shift;
	mover->failed = true;
	return ADDRESS_UNKNOWN;
}

bool address_place(const struct addresses *addresses, uint64_t moved, struct placed_address *ret)
{
	const struct mapping *mapping = moved > ADDRESS_UNKNOWN && moved < ADDRESS_END
						? space_find(addresses->mappings, moved)
						: NULL;

	if (!mapping)
		return false;

	const struct address_range *range = range_of(addresses, moved);
	uint64_t shift = range->stays ? range->first_position - align_down(moved, RANGE_SIZE) : 0;

	*ret = (struct placed_address){ moved + shift, *mapping, range->stays, range->companion };
	ret->mapping.start += shift;
	ret->mapping.end += shift;
	return true;
}
