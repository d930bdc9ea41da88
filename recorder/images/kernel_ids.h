/* recorder/images/kernel_ids.h: the build ids of code that comes from no file of a process: the
 * kernel, its modules and the vDSO; and the copies of them that go into the cache.
 * All is read from the kernel's memory, so the draining thread may make these calls. */
#pragma once
#include "recorder/host/modules.h"
#include "recorder/images/image_table.h"

struct kernel_ids_setup {
	bool vdso;           /* list it */
	bool symbols;        /* the kernel is sampled, and shows its addresses */
	bool cache_asked;    /* by name, not by default */
	const char *vmlinux; /* or NULL */
	struct modules *modules;
};

struct kernel_ids {
	struct image_table *images;
	struct modules *modules;
	struct build_id kernel, vdso;
	uint64_t kallsyms_due; /* or 0 */
	bool listed;           /* in this file */
};

/* `images` and the setup's modules are borrowed. */
int kernel_ids_init(struct kernel_ids *ids, const struct kernel_ids_setup *setup,
		    struct image_table *images, struct error *err);

/* Call it each round, and at the end. */
void kernel_ids_copy_if_due(struct kernel_ids *ids);

/* Whether there is an entry that this file has not had. */
bool kernel_ids_have_news(const struct kernel_ids *ids);
void kernel_ids_begin_file(struct kernel_ids *ids);

/* Appends all the entries of BUILD_ID, or with `as_records` those that a pipe has not had. */
void kernel_ids_add(struct kernel_ids *ids, struct buf *out, bool as_records);
