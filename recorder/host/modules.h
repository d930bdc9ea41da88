/* recorder/host/modules.h: the kernel's loaded modules, and which of them samples lie in.
 * A zeroed list is empty. One thread uses it. */
#pragma once
#include "common/hashmap.h"
#include "common/image_id.h"

#define MODULE_NAME_MAX 64

struct module {
	uint64_t start, size;
	bool touched;
	char name[MODULE_NAME_MAX];
	/* Its .ko file, or failing that its name in brackets. Given only the name, perf has no
	 * symbols for a module whose sample comes before the kernel's first. */
	const char *path;

	/* For kernel_ids.c. */
	bool listed;
	struct build_id id;
};

struct modules {
	struct module *items; /* by address */
	size_t count, capacity;
	uint64_t start, span; /* of them all */
	bool news;            /* one has been touched; kernel_ids.c clears it */
	struct hashmap paths; /* by the hash of a name; kept from one read to the next */
};

/* Replaces the list with what /proc/modules has now. It is empty if that is missing or hides the
 * addresses. Returns 0 or -ENOMEM. */
int modules_read(struct modules *modules);
void modules_done(struct modules *modules);

static inline bool modules_may_hold(const struct modules *modules, uint64_t address)
{
	return address - modules->start < modules->span;
}

/* Marks the module at `address`, if there is one. */
void modules_touch(struct modules *modules, uint64_t address);
void modules_touch_all(struct modules *modules);
