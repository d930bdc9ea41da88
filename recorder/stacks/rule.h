/* recorder/stacks/rule.h: how to get from one code address to its caller.
 * A rule is one row of CFI, cut down to what a walk needs. It holds no pointer, so equal rules have
 * equal bytes. */
#pragma once
#include "recorder/stacks/machine.h"

/* The canonical frame address, as a base for the caller's registers. */
#define REGISTER_CFA REGISTER_COUNT

#define RULE_OPERATIONS_MAX 128

enum recipe_flags {
	RECIPE_LOADS = 1,      /* the result is the address of the value */
	RECIPE_EXPRESSION = 2, /* it comes from `base` operations, from number `offset` on */
};

/* Where one value comes from. The result is a register plus an offset, or an expression's. */
struct recipe {
	uint8_t flags;
	uint8_t target; /* the register that it restores */
	uint8_t base;
	uint8_t unused;
	int32_t offset;
};

static inline bool recipe_is_slot(const struct recipe *recipe)
{
	return recipe->flags == RECIPE_LOADS && recipe->base == REGISTER_CFA;
}

/* One of a DWARF expression. Every constant is DW_OP_constu, every register DW_OP_bregx, and a
 * branch has the index of its target. */
struct operation {
	uint32_t code;
	uint32_t base;
	uint64_t number;
};

enum rule_kind {
	RULE_CALL,
	RULE_SIGNAL,     /* the "caller" was interrupted, and may be on another stack */
	RULE_ROOT,       /* there is no caller */
	RULE_UNUSABLE,   /* there is CFI, but it is broken or past lrec's limits */
	RULE_ABSENT,     /* there is no CFI */
	RULE_PADDING,    /* there is none, since this is the last byte before a function */
	RULE_TRAMPOLINE, /* there is none, and this may be one of CPython's trampolines */
	RULE_ENTRY,      /* there is none, and this is where the kernel starts a program */

	/* Go's code keeps frame pointers. Its CFI tells neither where it saves them nor when it
	 * changes stacks, so it is good only for a function that has no frame. */
	RULE_GO,
	RULE_GO_STRIPPED, /* without CFI */
};

struct rule {
	uint8_t kind;
	uint8_t saved_count;
	/* For the usual rule, else 0: the CFA is a register plus a constant, and all other values
	 * are in words that lie within this many bytes below it. */
	uint16_t slots_size;
	uint32_t operation_count;
	struct recipe cfa, return_address;
	struct recipe saved[]; /* and after them the operations */
};

/* Room for any rule. */
union rule_room {
	struct rule rule;
	uint64_t words[(sizeof(struct rule) + REGISTER_COUNT * sizeof(struct recipe) +
			RULE_OPERATIONS_MAX * sizeof(struct operation)) /
		       sizeof(uint64_t)];
};

static inline const struct operation *rule_operations(const struct rule *rule)
{
	return (const struct operation *)(rule->saved + rule->saved_count);
}

static inline size_t rule_size(const struct rule *rule)
{
	return sizeof(*rule) + rule->saved_count * sizeof(struct recipe) +
	       rule->operation_count * sizeof(struct operation);
}
