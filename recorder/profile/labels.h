/* recorder/profile/labels.h: the things that a profile counts, each stored once and numbered.
 * Profiles that are to be compared share one set. A zeroed set is empty. The text is as the
 * capture has it, so every output escapes it. */
#pragma once
#include "common/buf.h"
#include "common/hashmap.h"

#define UNKNOWN_NAME "[unknown]"
#define INLINED_MARK " (inlined)" /* ends the name of a function where it is inlined */
#define JIT_NAME "[jit]"          /* the file of generated code */

/* Why code has no name. */
enum unknown_cause {
	KNOWN,
	UNKNOWN_NO_SIDEBAND,
	UNKNOWN_UNMAPPED,
	UNKNOWN_NO_FILE,
	UNKNOWN_OTHER_BUILD,
	UNKNOWN_STRIPPED,
	UNKNOWN_NO_JIT_MAP,
	UNKNOWN_KERNEL_HIDDEN,
	UNKNOWN_GUEST,
	UNKNOWN_REUSED,
	UNKNOWN_CAUSES
};

struct label {
	const char *name;
	const char *detail; /* a function's file, a task's id, or "" */
	enum unknown_cause unknown;
	bool kernel;
	uint32_t id;

	/* The label with no detail that stands for it in pictures and comparisons, where a function
	 * is the same in any build of its program. */
	uint32_t title;

	uint32_t function; /* its own id, unless it is a place: see places.h */
};

struct labels {
	struct label **items;
	size_t count, capacity;
	struct hashmap by_text;
	bool failed; /* memory ran out, and the id 0 was given for something else */
};

/* Finds or adds a label like `wanted`, whose detail may be NULL. Returns its id. */
uint32_t labels_add(struct labels *labels, struct label wanted);

/* Adds a copy of a function's label at the start of `size` bytes. Gives NULL without memory. */
struct label *labels_add_place(struct labels *labels, uint32_t function, size_t size);
void labels_done(struct labels *labels);

static inline const struct label *label_at(const struct labels *labels, uint32_t id)
{
	return labels->items[id];
}

/* The length of a name without INLINED_MARK. */
size_t unmarked_length(const char *name);

/* What follows the last slash. */
const char *path_tail(const char *path);
