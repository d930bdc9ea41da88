/* recorder/embed/touches.h: places in code that samples have had, and that wait for a name.
 * A zeroed set is empty. */
#pragma once
#include "common/buf.h"
#include "common/hashmap.h"

struct touch {
	uint64_t position;    /* an address, or an offset in an image */
	uint64_t first, last; /* times of samples */
	bool is_return;
	bool inherited; /* its memory was mapped by an ancestor */
	bool looked_up; /* in vain, since its last sample */
};

struct touches {
	struct touch *items;
	size_t count, capacity;
	struct hashmap places; /* by position: an index plus 1 */
};

/* Returns false if there is no room. */
bool touches_add(struct touches *touches, const struct touch *touch);

/* Keeps those for which `keep` is true. */
void touches_filter(struct touches *touches, bool (*keep)(void *context, struct touch *touch),
		    void *context);

/* Drops those whose last sample is older. */
void touches_forget(struct touches *touches, uint64_t before);
void touches_done(struct touches *touches);
