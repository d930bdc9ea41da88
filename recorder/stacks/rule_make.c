#include "recorder/stacks/rule_make.h"

#include <dwarf.h>
#include <string.h>

/* Where x0 is in the kernel's struct rt_sigframe. x1 to x30, sp and pc follow it. */
#define ARM64_SIGNAL_REGISTERS 312

/* Where these are in x86-64's struct ucontext. */
#define X86_SIGNAL_RBP 120
#define X86_SIGNAL_RSP 160
#define X86_SIGNAL_RIP 168

#define BRANCH_SIZE 3 /* the opcode and its distance */

struct rule_maker {
	struct rule *rule;
	struct operation operations[RULE_OPERATIONS_MAX];
};

/* Gives false for a register that a walk does not follow. */
static bool set_base(struct operation *operation, uint64_t base, uint64_t offset)
{
	*operation = (struct operation){ DW_OP_bregx, (uint32_t)base, offset };
	return base < REGISTER_COUNT;
}

static bool set_branch(struct operation *operation, const Dwarf_Op *ops, size_t count, size_t at)
{
	uint64_t target = ops[at].offset + BRANCH_SIZE + (uint64_t)(int16_t)ops[at].number;

	for (operation->number = 0; operation->number < count; operation->number++)
		if (ops[operation->number].offset == target)
			return true;
	return target > ops[count - 1].offset;
}

static bool translate(const Dwarf_Op *ops, size_t count, size_t at, struct operation *ret)
{
	const Dwarf_Op *op = &ops[at];

	*ret = (struct operation){ op->atom, 0, op->number };
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		*ret = (struct operation){ DW_OP_constu, 0, (uint64_t)op->atom - DW_OP_lit0 };
		return true;
	case DW_OP_const1u ... DW_OP_consts:
		ret->code = DW_OP_constu;
		return true;
	case DW_OP_dup:
	case DW_OP_over:
		*ret = (struct operation){ DW_OP_pick, 0, op->atom == DW_OP_over };
		return true;
	case DW_OP_deref:
		*ret = (struct operation){ DW_OP_deref_size, 0, sizeof(uint64_t) };
		return true;
	case DW_OP_breg0 ... DW_OP_breg31:
		return set_base(ret, (uint64_t)op->atom - DW_OP_breg0, op->number);
	case DW_OP_bregx:
		return set_base(ret, op->number, op->number2);
	case DW_OP_regx:
		return set_base(ret, op->number, 0) && count == 1;
	case DW_OP_call_frame_cfa:
		*ret = (struct operation){ DW_OP_bregx, REGISTER_CFA, 0 };
		return true;
	case DW_OP_skip:
	case DW_OP_bra:
		return set_branch(ret, ops, count, at);
	default:
		return true; /* one that is unknown fails when it is run */
	}
}

/* Nearly every expression is a register plus a constant, which a recipe holds itself. */
static bool fold(const struct operation *operations, size_t count, struct recipe *recipe)
{
	if (count > 2 || operations[0].code != DW_OP_bregx ||
	    (count == 2 && operations[1].code != DW_OP_plus_uconst))
		return false;

	int64_t offset = (int64_t)(operations[0].number + (count == 2 ? operations[1].number : 0));

	if (offset < INT32_MIN || offset > INT32_MAX)
		return false;
	recipe->base = (uint8_t)operations[0].base;
	recipe->offset = (int32_t)offset;
	return true;
}

/* `is_location` is as libdw describes a register: by where it is, unless it says otherwise. */
static bool make_recipe(struct rule_maker *maker, const Dwarf_Op *ops, size_t count,
			bool is_location, struct recipe *ret)
{
	struct operation *operations = maker->operations + maker->rule->operation_count;
	bool is_value = count && ops[count - 1].atom == DW_OP_stack_value;

	count -= is_value;
	if (!count || count > RULE_OPERATIONS_MAX - maker->rule->operation_count)
		return false;
	for (size_t i = 0; i < count; i++)
		if (!translate(ops, count, i, &operations[i]))
			return false;
	*ret = (struct recipe){ 0 };
	if (is_location && !is_value && ops[0].atom != DW_OP_regx)
		ret->flags = RECIPE_LOADS;
	if (fold(operations, count, ret))
		return true;
	ret->flags |= RECIPE_EXPRESSION;
	ret->base = (uint8_t)count;
	ret->offset = (int32_t)maker->rule->operation_count;
	maker->rule->operation_count += (uint32_t)count;
	return true;
}

/* libdw calls a register undefined also when the CFI does not mention it, so one without a place
 * gets no recipe, and the ABI decides whether it is kept. */
static bool add_saved(struct rule_maker *maker, const struct machine *machine, Dwarf_Frame *row,
		      unsigned number)
{
	struct recipe *recipe = &maker->rule->saved[maker->rule->saved_count];
	Dwarf_Op room[3], *ops;
	size_t count;

	if (libdw.dwarf_frame_register(row, (int)number, room, &ops, &count) != 0)
		return false;
	if (!count)
		return true;
	if (!make_recipe(maker, ops, count, true, recipe))
		return false;
	recipe->target = (uint8_t)number;
	/* Every step makes the CFA the stack pointer. */
	maker->rule->saved_count += number != machine->sp || recipe->flags ||
				    recipe->base != REGISTER_CFA || recipe->offset;
	return true;
}

static enum rule_kind make(struct rule_maker *maker, const struct machine *machine,
			   Dwarf_Frame *row)
{
	struct rule *rule = maker->rule;
	Dwarf_Op room[3], *ops;
	size_t count;
	bool signal;
	int column = libdw.dwarf_frame_info(row, NULL, NULL, &signal);

	if (column < 0 || column >= REGISTER_COUNT ||
	    libdw.dwarf_frame_register(row, column, room, &ops, &count) != 0)
		return RULE_UNUSABLE;
	if (!count && ops && (column == machine->pc || column == machine->link))
		return RULE_ROOT;
	if (!count && column == machine->pc)
		return RULE_UNUSABLE;
	rule->return_address = (struct recipe){ .base = (uint8_t)column };
	if (count && !make_recipe(maker, ops, count, true, &rule->return_address))
		return RULE_UNUSABLE;
	if (libdw.dwarf_frame_cfa(row, &ops, &count) != 0 ||
	    !make_recipe(maker, ops, count, false, &rule->cfa))
		return RULE_UNUSABLE;

	/* Only code that was interrupted can have use for a register that a call would clobber. */
	uint64_t wanted = signal ? register_bit(machine->pc) - 1
				 : machine->preserved | register_bit(machine->sp);

	for (; wanted; wanted &= wanted - 1)
		if (!add_saved(maker, machine, row, (unsigned)__builtin_ctzll(wanted)))
			return RULE_UNUSABLE;
	return signal ? RULE_SIGNAL : RULE_CALL;
}

static uint16_t slots_size(const struct machine *machine, const struct rule *rule)
{
	int32_t lowest = 0;

	for (size_t i = 0; i <= rule->saved_count; i++) {
		const struct recipe *recipe = i ? &rule->saved[i - 1] : &rule->return_address;

		if (!recipe_is_slot(recipe) || recipe->offset > -8 ||
		    recipe->offset < -UINT16_MAX || (i && recipe->target == machine->sp))
			return 0;
		lowest = MIN(lowest, recipe->offset);
	}
	return rule->kind == RULE_CALL && !rule->cfa.flags ? (uint16_t)-lowest : 0;
}

void rule_from_row(const struct machine *machine, Dwarf_Frame *row, union rule_room *ret)
{
	struct rule *rule = &ret->rule;
	struct rule_maker maker;

	maker.rule = rule;
	*rule = (struct rule){ 0 };

	enum rule_kind kind = make(&maker, machine, row);

	if (kind != RULE_CALL && kind != RULE_SIGNAL)
		*rule = (struct rule){ 0 };
	rule->kind = kind;
	rule->slots_size = slots_size(machine, rule);
	memcpy(rule->saved + rule->saved_count, maker.operations,
	       rule->operation_count * sizeof(struct operation));
}

void rule_for_stub(const struct machine *machine, int32_t pushed, union rule_room *ret)
{
	struct rule *rule = &ret->rule;

	*rule = (struct rule){ RULE_CALL, .cfa = { .base = machine->sp, .offset = pushed },
			       .return_address.base = machine->link };
	if (machine->link != REGISTER_NONE)
		return;
	rule->cfa.offset += 8;
	rule->return_address = (struct recipe){ RECIPE_LOADS, .base = REGISTER_CFA, .offset = -8 };
}

void rule_for_trampoline(const struct machine *machine, bool has_frame, bool word_is_fp,
			 union rule_room *ret)
{
	struct rule *rule = &ret->rule;

	if (!has_frame) {
		rule_for_stub(machine, 0, ret);
		return;
	}
	*rule = (struct rule){ RULE_CALL, word_is_fp, .cfa = { .base = machine->sp, .offset = 16 },
			       .return_address = { RECIPE_LOADS, .base = REGISTER_CFA,
						   .offset = -8 } };
	rule->saved[0] = (struct recipe){ RECIPE_LOADS, machine->fp, REGISTER_CFA, .offset = -16 };
}

void rule_for_go_signal(union rule_room *ret)
{
	const struct machine *machine = &machine_x86_64;
	struct rule *rule = &ret->rule;

	*rule = (struct rule){ RULE_SIGNAL, 2, .cfa.base = machine->sp,
			       .return_address = { RECIPE_LOADS, .base = REGISTER_CFA,
						   .offset = X86_SIGNAL_RIP } };
	rule->saved[0] = (struct recipe){ RECIPE_LOADS, machine->fp, REGISTER_CFA,
					  .offset = X86_SIGNAL_RBP };
	rule->saved[1] = (struct recipe){ RECIPE_LOADS, machine->sp, REGISTER_CFA,
					  .offset = X86_SIGNAL_RSP };
}

static struct recipe arm64_signal_slot(uint8_t number)
{
	return (struct recipe){ RECIPE_LOADS, number, REGISTER_CFA,
				.offset = ARM64_SIGNAL_REGISTERS + 8 * number };
}

void rule_for_arm64_signal(union rule_room *ret)
{
	struct rule *rule = &ret->rule;

	*rule = (struct rule){ RULE_SIGNAL, machine_arm64.pc, .cfa.base = machine_arm64.sp,
			       .return_address = arm64_signal_slot(machine_arm64.pc) };
	for (uint8_t number = 0; number < machine_arm64.pc; number++)
		rule->saved[number] = arm64_signal_slot(number);
}
