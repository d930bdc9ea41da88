/* recorder/profile/kernel_symbols.h: the names in a kernel and its modules, from kallsyms: the
 * running kernel's, or a copy in the build-id cache. Each list is read when it is first needed. */
#pragma once
#include "common/image_id.h"
#include "recorder/profile/labels.h"

/* What a capture says of its kernel. */
struct kernel_identity {
	struct build_id id; /* or empty */
	bool same_release;  /* as the running kernel */
	bool from_stext;    /* `text` is the address of _stext, not _text */
	uint64_t text;      /* 0 if it was hidden from the recorder */
};

struct kernel_module {
	const char *name; /* as kallsyms has it, in brackets */
	uint64_t start;
	struct build_id id; /* or empty */
};

/* Set `cache`, which may be NULL, and zero the rest. */
struct kernel_symbols {
	const char *cache;
	struct hashmap lists; /* by the hash of a path */
	bool failed;          /* memory ran out */
};

/* Gives the name at an address of the capture, or says why there is none. `module` is NULL for the
 * kernel itself. */
enum unknown_cause kernel_symbols_find(struct kernel_symbols *symbols,
				       const struct kernel_identity *kernel,
				       const struct kernel_module *module, uint64_t address,
				       const char **ret);
void kernel_symbols_done(struct kernel_symbols *symbols);
