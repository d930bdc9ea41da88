/* recorder/profile/resolver.h: from an address in a capture to the label of its function.
 * Symbols are read when an address first needs them, and are kept from one capture to the next.
 * One thread uses a resolver. */
#pragma once
#include "recorder/images/catalog.h"
#include "recorder/profile/jit_maps.h"
#include "recorder/profile/kernel_symbols.h"
#include "recorder/profile/places.h"
#include "recorder/symbols/section.h"
#include "recorder/tasks/task_table.h"

struct resolver {
	struct labels *labels;
	struct buf cache;
	struct hashmap images;
	struct kernel_symbols kernel_symbols;
	struct jit_maps jit_maps;
	struct places places; /* the caller may set what it uses them for */
	struct buf name;
	bool failed; /* memory ran out */

	/* The rest is of the capture being read. */
	struct profile *profile; /* for warnings */
	struct embedded_names embedded;
	bool has_exact_times;
	struct image_catalog catalog;
	struct kernel_identity kernel;
	bool kernel_mapped;
	struct mapping_pool pool;
	struct space *modules;
	struct space *kernel_code; /* BPF and trampolines, each with its name for a path */

	/* An address of a JIT or a module may have had several embedded names. */
	uint64_t time;     /* of the sample at hand; the caller sets it */
	bool went_by_time; /* so the name is not to be reused; the caller clears it */
};

/* A NULL `cache` means ~/.debug. The labels are borrowed. */
void resolver_init(struct resolver *resolver, struct labels *labels, const char *cache);
void resolver_done(struct resolver *resolver);

/* The build-id cache, or NULL if there is none. */
const char *resolver_cache(struct resolver *resolver);

/* Forgets the last capture, and takes the build ids of the next. */
void resolver_begin(struct resolver *resolver, struct profile *profile,
		    const struct features *features, uint64_t written_at);

/* Takes a record that the task table does not. Returns whether any address may have a new name. */
bool resolver_apply(struct resolver *resolver, const struct schema_event *event,
		    const struct perf_event_header *record);

/* `process` may be NULL. A return address is named for the call before it. */
uint32_t resolve_user(struct resolver *resolver, const struct process *process, uint64_t address,
		      bool is_return);
uint32_t resolve_kernel(struct resolver *resolver, uint64_t address);

/* The place of an address that those gave `function` for, or that again if it has none. */
uint32_t resolve_user_place(struct resolver *resolver, const struct process *process,
			    uint64_t address, uint32_t function);
uint32_t resolve_kernel_place(struct resolver *resolver, uint64_t address, uint32_t function);

/* These are for an address that resolve_user() gave UNKNOWN_NO_JIT_MAP. The first returns whether
 * the capture's own names settle it, and the second whether this host's map of `pid` lists it.
 * `ret_reused` tells whether an earlier line has another name for it. */
bool resolve_embedded_jit(struct resolver *resolver, uint32_t pid, uint64_t address, uint32_t *ret);
bool resolve_jit(struct resolver *resolver, uint32_t pid, uint64_t born_at, uint64_t address,
		 uint32_t *ret, bool *ret_reused);

/* Whether a process wrote a map, as far as the capture or this host shows. */
bool resolver_has_jit_map(struct resolver *resolver, const struct process *process);
