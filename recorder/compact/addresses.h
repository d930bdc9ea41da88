/* recorder/compact/addresses.h: one address for each image, whichever process maps it.
 * Readers only subtract a mapping's start and add its offset, so a file may put an image anywhere.
 * Each gets 4 GiB of a range that no process has, and an address there ends in its file offset.
 * JIT code is named by its real address. It has such an address only until it is written. */
#pragma once
#include "recorder/compact/key_table.h"
#include "recorder/tasks/mappings.h"

#define ADDRESS_UNKNOWN (UINT64_C(1) << 52) /* stands for every caller that lies in no mapping */
#define ADDRESS_END (UINT64_C(1) << 53)     /* any reader of JSON has them exactly */

/* Set `pool`, and zero the rest. */
struct addresses {
	struct mapping_pool *pool;
	struct key_table by_image; /* to the number of its range */
	struct buf ranges;
	struct space *mappings; /* the parts of the ranges that have been used */
	size_t mapping_count;
};

/* Forgets them all. */
void addresses_clear(struct addresses *addresses);
void addresses_done(struct addresses *addresses);
size_t addresses_bytes(const struct addresses *addresses);

/* Moves the user addresses of one sample. Set the first two members, and zero the rest. */
struct address_mover {
	struct addresses *addresses;
	const struct space *space;

	uint64_t start, end, shift; /* of the last mapping, since callers tend to share one */
	uint64_t program;           /* the key of a file that was met and is no library, or 0 */
	bool met_jit_code;
	bool failed; /* memory ran out */
};

/* Gives ADDRESS_UNKNOWN for one that lies in no mapping. */
uint64_t address_move(struct address_mover *mover, uint64_t address);

/* A moved address as it is written, and the mapping that a reader needs for it. */
struct placed_address {
	uint64_t address;
	struct mapping mapping; /* its pid is that of JIT code's maker, or else 0 */
	bool is_real;           /* so the mapping may overlap others */
	uint64_t companion;     /* a moved address whose mapping must come first, or 0 */
};

/* False for any address that address_move() did not make, and for ADDRESS_UNKNOWN. */
bool address_place(const struct addresses *addresses, uint64_t moved, struct placed_address *ret);
