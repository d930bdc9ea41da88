/* recorder/stacks/walk.h: from registers and a copy of the stack to a call chain.
 * The stack and the rules are untrusted: every read is checked, and the work is bounded. Nothing
 * here allocates or knows of files. */
#pragma once
#include "recorder/stacks/rule.h"

/* Why a walk ended. */
enum walk_end {
	WALK_ROOT,
	WALK_SHORT,            /* the copy has the size asked for, and the stack goes on */
	WALK_SHALLOW,          /* the same, where lrec had chosen to copy less */
	WALK_UNCOPIED,         /* the rest is not resident, or is on another stack */
	WALK_IN_EXEC,          /* the registers belong to a program that is gone */
	WALK_UNMAPPED,         /* an address is in no executable mapping */
	WALK_MAPPINGS_DROPPED, /* or it may be in one that the task table had no room for */
	WALK_UNREADABLE,       /* the file that holds the next rule cannot be had */
	WALK_NO_RULE,          /* no CFI, and no frame pointer */
	WALK_BAD_RULE,         /* the CFI cannot be followed */
	WALK_32_BIT,
	WALK_TOO_DEEP,
	WALK_OVERLOAD,
	WALK_END_COUNT,

	WALK_PENDING = WALK_END_COUNT, /* the file is still being read */
	WALK_GOES_ON,
};

/* Gives WALK_GOES_ON and a rule that lasts for the walk, or else WALK_UNMAPPED, WALK_UNREADABLE
 * or WALK_PENDING. */
typedef enum walk_end walk_find_fn(void *context, uint64_t address, const struct rule **ret);

struct walk {
	const struct machine *machine;
	walk_find_fn *find;
	void *context;
	/* Whether an address is in CPython's own code. Needed only if `find` gives RULE_TRAMPOLINE.
	 */
	bool (*is_python)(void *context, uint64_t address);

	struct registers registers; /* of the sample; the walk changes them */
	const uint8_t *stack;       /* from the stack pointer up */
	size_t stack_size;
	bool stack_is_cut; /* the copy ended only for want of room */

	/* The return addresses that the kernel found by following the sample's frame pointer. They
	 * reach past the copy, and onto other stacks. */
	const uint64_t *fp_chain;
	size_t fp_chain_length;

	/* The result, leaf first. A caller's address is its return address less one, so that it
	 * lies in the call, even one that ends its function. Where no call was made, it is exact:
	 * in a frame that was interrupted, a signal's trampoline, and the start of a ucontext. */
	uint64_t *frames;
	size_t count, capacity;
	uint64_t reach; /* the bytes of stack that they took; UINT64_MAX if they took `fp_chain` */
};

enum walk_end walk_stack(struct walk *walk);
