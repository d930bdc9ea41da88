/* The DWARF stack machine, as far as CFI may use it. libdw decodes expressions, but runs them only
 * inside its own unwinder. */
#include <dwarf.h>

#include "recorder/stacks/frame.h"

#define VALUES_MAX 16
#define STEPS_MAX 256

/* After a misuse every pop gives 0, so an operation needs one check, at its end. */
struct value_stack {
	uint64_t items[VALUES_MAX];
	size_t count;
	bool misused;
};

static void push(struct value_stack *values, uint64_t value)
{
	values->misused |= values->count == VALUES_MAX;
	if (!values->misused)
		values->items[values->count++] = value;
}

static uint64_t peek(struct value_stack *values, uint64_t depth)
{
	values->misused |= depth >= values->count;
	return values->misused ? 0 : values->items[values->count - 1 - depth];
}

static uint64_t pop(struct value_stack *values)
{
	uint64_t value = peek(values, 0);

	values->count -= !values->misused;
	return value;
}

static uint64_t combine(struct value_stack *values, unsigned code)
{
	uint64_t right = pop(values), left = pop(values);

	switch (code) {
	case DW_OP_and:
		return left & right;
	case DW_OP_or:
		return left | right;
	case DW_OP_xor:
		return left ^ right;
	case DW_OP_plus:
		return left + right;
	case DW_OP_minus:
		return left - right;
	case DW_OP_mul:
		return left * right;
	case DW_OP_div:
		if (!right)
			break;
		return right == UINT64_MAX ? -left : (uint64_t)((int64_t)left / (int64_t)right);
	case DW_OP_mod:
		if (!right)
			break;
		return left % right;
	case DW_OP_shl:
		return right < 64 ? left << right : 0;
	case DW_OP_shr:
		return right < 64 ? left >> right : 0;
	case DW_OP_shra:
		return (uint64_t)((int64_t)left >> MIN(right, UINT64_C(63)));
	case DW_OP_eq:
		return left == right;
	case DW_OP_ne:
		return left != right;
	case DW_OP_lt:
		return (int64_t)left < (int64_t)right;
	case DW_OP_le:
		return (int64_t)left <= (int64_t)right;
	case DW_OP_gt:
		return (int64_t)left > (int64_t)right;
	case DW_OP_ge:
		return (int64_t)left >= (int64_t)right;
	default:
		break;
	}
	values->misused = true;
	return 0;
}

/* Moves the top value down, under the next `depth`. */
static void sink(struct value_stack *values, size_t depth)
{
	uint64_t top = peek(values, 0);

	peek(values, depth);
	if (values->misused)
		return;

	uint64_t *place = values->items + values->count - 1 - depth;

	memmove(place + 1, place, depth * sizeof(*place));
	*place = top;
}

/* The operations that need nothing but the values. */
static void calculate(struct value_stack *values, const struct operation *operation)
{
	uint64_t top;

	switch (operation->code) {
	case DW_OP_nop:
		break;
	case DW_OP_constu:
		push(values, operation->number);
		break;
	case DW_OP_pick:
		push(values, peek(values, operation->number));
		break;
	case DW_OP_drop:
		pop(values);
		break;
	case DW_OP_swap:
	case DW_OP_rot:
		sink(values, operation->code == DW_OP_swap ? 1 : 2);
		break;
	case DW_OP_plus_uconst:
		push(values, pop(values) + operation->number);
		break;
	case DW_OP_not:
		push(values, ~pop(values));
		break;
	case DW_OP_neg:
	case DW_OP_abs:
		top = pop(values);
		push(values, operation->code == DW_OP_neg || (int64_t)top < 0 ? -top : top);
		break;
	default:
		push(values, combine(values, operation->code));
	}
}

static enum walk_end load(const struct walk_frame *frame, struct value_stack *values, uint64_t size)
{
	uint64_t value = pop(values);

	if (values->misused || size > sizeof(value))
		return WALK_BAD_RULE;

	enum walk_end end = frame_load(frame, value, size, &value);

	push(values, value);
	return end;
}

enum walk_end expression_run(const struct walk_frame *frame, const struct operation *operations,
			     size_t count, uint64_t *ret)
{
	const uint64_t *registers = frame->walk->registers.values;
	struct value_stack values = { 0 };

	for (size_t at = 0, steps = 0; at < count && !values.misused;) {
		const struct operation *operation = &operations[at++];
		enum walk_end end = WALK_GOES_ON;

		if (++steps > STEPS_MAX)
			return WALK_BAD_RULE;
		if (operation->code == DW_OP_bregx) {
			if (!frame_knows(frame, operation->base))
				return WALK_BAD_RULE;
			push(&values, registers[operation->base] + operation->number);
		} else if (operation->code == DW_OP_deref_size) {
			end = load(frame, &values, operation->number);
		} else if (operation->code == DW_OP_skip || operation->code == DW_OP_bra) {
			if (operation->code == DW_OP_skip || pop(&values))
				at = operation->number;
		} else {
			calculate(&values, operation);
		}
		if (end != WALK_GOES_ON)
			return end;
	}
	*ret = pop(&values);
	return values.misused ? WALK_BAD_RULE : WALK_GOES_ON;
}
