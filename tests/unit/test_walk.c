/* The walker, with real CFI through libdw, on made-up stacks of both machines. */
#include "made_image.h"
#include "recorder/stacks/walk.h"
#include "unit.h"

#define BASE UINT64_C(0x5555550000)
#define STACK UINT64_C(0x7ffff00000)
#define AT(function, offset) (BASE + MADE_TEXT + (uint64_t)(function)*MADE_FUNCTION_SIZE + (offset))
#define ARENA UINT64_C(0x6000000000) /* of trampolines */
#define NO_CFI 20                    /* a function's number */
#define SLOT(index) (STACK + UINT64_C(8) * (index))

#define ADVANCE(bytes) (DW_CFA_advance_loc | (bytes))
#define SAVED(number, slots_below_cfa) (DW_CFA_offset | (number)), (slots_below_cfa)

enum {
	RBX = 3,
	RDI = 5,
	RBP = 6,
	RSP = 7,
	R10 = 10,
	RIP = 16,
	X29 = 29,
	LR = 30,
	SP = 31,
	PC = 32
};

static struct {
	struct cfi *cfi;
	struct walk walk;
	uint64_t stack[128], frames[16];
} made;

static enum walk_end find(void *context UNUSED, uint64_t address, const struct rule **ret)
{
	static const struct rule trampoline = { RULE_TRAMPOLINE };

	*ret = &trampoline;
	if (address - ARENA < 64)
		return WALK_GOES_ON;
	if (address - BASE >= MADE_END)
		return WALK_UNMAPPED;
	*ret = cfi_rule(made.cfi, address - BASE);
	return WALK_GOES_ON;
}

static bool is_python(void *context UNUSED, uint64_t address)
{
	return address - AT(1, 0) < MADE_FUNCTION_SIZE;
}

static void load(const struct machine *machine, const struct made_function *functions, size_t count)
{
	AUTO(buf_done) struct buf image = { 0 };

	cfi_free(made.cfi);
	memset(&made, 0, sizeof(made));
	made_image(&image, machine, functions, count);
	assert_int_equal(made_image_open(&image, machine, &made.cfi), 0);
	made.walk = (struct walk){ machine,
				   find,
				   .is_python = is_python,
				   .stack = (const uint8_t *)made.stack,
				   .stack_size = sizeof(made.stack),
				   .frames = made.frames,
				   .capacity = ARRAY_SIZE(made.frames) };
	made.walk.registers.known = register_bit(machine->pc + 1) - 1;
	made.walk.registers.values[machine->sp] = STACK;
}

/* Function 0 is the root. */
#define LOAD(machine, column, ...)                                           \
	do {                                                                 \
		const struct made_function functions[] = {                   \
			MADE_FUNCTION(DW_CFA_undefined, column), __VA_ARGS__ \
		};                                                           \
		load(machine, functions, ARRAY_SIZE(functions));             \
	} while (0)
#define X86(...) LOAD(&machine_x86_64, RIP, __VA_ARGS__)
#define ARM(...) LOAD(&machine_arm64, LR, __VA_ARGS__)

static void set(unsigned number, uint64_t value)
{
	made.walk.registers.values[number] = value;
}

static void expect(enum walk_end end, const uint64_t *frames, size_t count)
{
	struct walk walk = made.walk;

	walk.registers.values[walk.machine->pc] = frames[0];
	assert_int_equal(walk_stack(&walk), end);
	assert_int_equal(walk.count, count);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(walk.frames[i], frames[i]);
}

/* Walks from the first frame. */
#define EXPECT(end, ...) \
	expect(end, (uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

/* push rbp; mov rbp, rsp; ...; pop rbp; ret */
#define X86_FRAMED                                                                      \
	MADE_FUNCTION(ADVANCE(1), DW_CFA_def_cfa_offset, 16, SAVED(RBP, 2), ADVANCE(3), \
		      DW_CFA_def_cfa_register, RBP, ADVANCE(40), DW_CFA_def_cfa, RSP, 8)
#define BARE MADE_FUNCTION(DW_CFA_nop)

/* paciasp; stp x29, x30, [sp, -48]!; ...; ldp x29, x30, [sp], 48; autiasp; ret */
#define ARM_SIGNING                                                                        \
	MADE_FUNCTION(ADVANCE(4), DW_CFA_AARCH64_negate_ra_state, ADVANCE(4),              \
		      DW_CFA_def_cfa_offset, 48, SAVED(X29, 6), SAVED(LR, 5), ADVANCE(40), \
		      DW_CFA_restore | LR, DW_CFA_restore | X29, DW_CFA_def_cfa_offset, 0)

UNIT(each_instruction_of_a_prologue_and_an_epilogue)
{
	static const struct {
		uint64_t offset, pushed;
	} steps[] = { { 0, 0 }, { 1, 1 }, { 4, 1 }, { 44, 0 } };

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		X86(X86_FRAMED);
		set(RBP, steps[i].offset == 4 ? SLOT(0) : SLOT(9));
		made.stack[0] = SLOT(9);
		made.stack[steps[i].pushed] = AT(1, 20);
		made.stack[10] = AT(0, 8);
		EXPECT(WALK_ROOT, AT(1, steps[i].offset), AT(1, 19), AT(0, 7));
	}
}

/* Rows that are made of the same instructions share one answer of libdw's. */
UNIT(functions_that_begin_alike_keep_their_own_rows)
{
	static const int32_t frames[][5] = { { 8, 16, 8, 16, 24 }, { 8, 8, 16, 32, 16 } };

	X86(MADE_FUNCTION(ADVANCE(2), DW_CFA_def_cfa_offset, 16, DW_CFA_advance_loc1, 2,
			  DW_CFA_remember_state, DW_CFA_def_cfa_offset, 8, DW_CFA_advance_loc2, 2,
			  0, DW_CFA_restore_state, DW_CFA_advance_loc4, 2, 0, 0, 0,
			  DW_CFA_def_cfa_offset, 24),
	    MADE_FUNCTION(DW_CFA_advance_loc2, 4, 0, DW_CFA_def_cfa_offset, 16,
			  DW_CFA_remember_state, ADVANCE(2), DW_CFA_def_cfa_offset, 32, ADVANCE(2),
			  DW_CFA_restore_state));
	for (size_t function = 0; function < 2; function++)
		for (size_t at = 0; at < 10; at++)
			assert_int_equal(
				cfi_rule(made.cfi, AT(1 + function, at) - BASE)->cfa.offset,
				frames[function][at / 2]);
}

UNIT(a_call_that_ends_its_function)
{
	X86(MADE_FUNCTION(DW_CFA_def_cfa_offset, 32), BARE);
	made.stack[0] = AT(2, 0);
	made.stack[4] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(2, 5), AT(1, MADE_FUNCTION_SIZE - 1), AT(0, 7));
}

/* Three frames of function 1, of which the copy has the first. */
static void cut_after_one_record(const uint64_t *chain, size_t length)
{
	X86(X86_FRAMED, BARE);
	set(RBP, SLOT(0));
	made.stack[0] = SLOT(9);
	made.stack[1] = AT(1, 20);
	made.walk.stack_size = 32;
	made.walk.stack_is_cut = true;
	made.walk.fp_chain = chain;
	made.walk.fp_chain_length = length;
}

#define CUT(...) \
	cut_after_one_record((uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

UNIT(the_kernels_chain_goes_on_past_the_copy_only_as_far_as_it_is_exact)
{
	CUT(AT(1, 20), AT(1, 30), AT(0, 8), AT(1, 9));
	EXPECT(WALK_ROOT, AT(1, 4), AT(1, 19), AT(1, 29), AT(0, 7));
	CUT(AT(1, 20), AT(1, 30)); /* at the kernel's limit */
	EXPECT(WALK_SHORT, AT(1, 4), AT(1, 19), AT(1, 29));
	CUT(AT(1, 20), AT(2, 30), AT(0, 8)); /* which would skip the caller of function 2 */
	EXPECT(WALK_SHORT, AT(1, 4), AT(1, 19), AT(2, 29));
	CUT(AT(1, 21), AT(1, 30), AT(0, 8)); /* not this stack's */
	EXPECT(WALK_SHORT, AT(1, 4), AT(1, 19));
}

UNIT(a_register_that_the_cfi_does_not_mention_is_kept_only_if_the_abi_says_so)
{
	X86(BARE, MADE_FUNCTION(DW_CFA_def_cfa, RBX, 8), MADE_FUNCTION(DW_CFA_def_cfa, R10, 8));
	set(RBX, SLOT(5));
	set(R10, SLOT(5));
	made.stack[0] = AT(2, 8);
	made.stack[5] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(1, 0), AT(2, 7), AT(0, 7));
	EXPECT(WALK_ROOT, AT(3, 0), AT(0, 7));
	made.stack[0] = AT(3, 8);
	EXPECT(WALK_BAD_RULE, AT(1, 0), AT(3, 7));
}

UNIT(a_return_address_in_a_register_as_in_vfork)
{
	X86(MADE_FUNCTION(DW_CFA_def_cfa_offset, 0, DW_CFA_register, RIP, RDI));
	set(RDI, AT(0, 8));
	EXPECT(WALK_ROOT, AT(1, 4), AT(0, 7));
}

UNIT(the_expression_of_a_lazy_plt)
{
	X86(MADE_FUNCTION(DW_CFA_def_cfa_expression, 11, DW_OP_breg7, 8, DW_OP_breg16, 0,
			  DW_OP_lit15, DW_OP_and, DW_OP_lit11, DW_OP_ge, DW_OP_lit3, DW_OP_shl,
			  DW_OP_plus));
	made.stack[0] = AT(0, 8);
	made.stack[1] = AT(0, 16);
	EXPECT(WALK_ROOT, AT(1, 0x26), AT(0, 7));
	EXPECT(WALK_ROOT, AT(1, 0x2b), AT(0, 15));
	EXPECT(WALK_ROOT, BASE + MADE_PLT + 16, AT(0, 7));
}

/* The expression must leave 24, by which the CFA is above the stack pointer. */
#define CFA_IS(end, ...)                                                               \
	do {                                                                           \
		X86(MADE_FUNCTION(DW_CFA_def_cfa_expression,                           \
				  sizeof((uint8_t[]){ __VA_ARGS__ }) + 3, __VA_ARGS__, \
				  DW_OP_breg7, 0, DW_OP_plus));                        \
		expect_cfa(end);                                                       \
	} while (0)

static void expect_cfa(enum walk_end end)
{
	made.stack[1] = 0xffffff18;
	made.stack[2] = AT(0, 8);
	expect(end, (uint64_t[]){ AT(1, 0), AT(0, 7) }, end == WALK_ROOT ? 2 : 1);
}

UNIT(expressions_are_run)
{
	CFA_IS(WALK_ROOT, DW_OP_const1s, 0xd0, DW_OP_lit2, DW_OP_div, DW_OP_abs);
	CFA_IS(WALK_ROOT, DW_OP_lit6, DW_OP_lit30, DW_OP_swap, DW_OP_minus);
	CFA_IS(WALK_ROOT, DW_OP_lit1, DW_OP_lit2, DW_OP_lit25, DW_OP_rot, DW_OP_drop, DW_OP_minus);
	CFA_IS(WALK_ROOT, DW_OP_lit4, DW_OP_lit5, DW_OP_over, DW_OP_mul, DW_OP_plus);
	CFA_IS(WALK_ROOT, DW_OP_const1s, 0xa0, DW_OP_lit2, DW_OP_shra, DW_OP_neg);
	CFA_IS(WALK_ROOT, DW_OP_breg7, 8, DW_OP_deref_size, 1);
	CFA_IS(WALK_ROOT, DW_OP_lit24, DW_OP_dup, DW_OP_bra, 1, 0, DW_OP_not);
}

UNIT(expressions_that_are_broken_end_the_walk)
{
	CFA_IS(WALK_BAD_RULE, DW_OP_drop);
	CFA_IS(WALK_BAD_RULE, DW_OP_lit1, DW_OP_lit0, DW_OP_div);
	CFA_IS(WALK_BAD_RULE, DW_OP_skip, 0xfd, 0xff);
	CFA_IS(WALK_BAD_RULE, DW_OP_lit1, DW_OP_skip, 0xfc, 0xff);
	CFA_IS(WALK_BAD_RULE, DW_OP_breg7, 0, DW_OP_deref_size, 9);
	CFA_IS(WALK_BAD_RULE, DW_OP_bregx, 100, 0);
	CFA_IS(WALK_UNCOPIED, DW_OP_lit8, DW_OP_deref);
}

UNIT(a_signal_frame_restores_every_register_and_an_exact_address)
{
	struct made_function trampoline =
		MADE_FUNCTION(DW_CFA_def_cfa_expression, 3, DW_OP_breg7, 16, DW_OP_deref,
			      DW_CFA_expression, R10, 2, DW_OP_breg7, 8, DW_CFA_expression, RSP, 2,
			      DW_OP_breg7, 16, DW_CFA_expression, RIP, 2, DW_OP_breg7, 24);

	trampoline.signal = true;
	X86(BARE, trampoline, MADE_FUNCTION(DW_CFA_def_cfa, R10, 0));
	made.stack[0] = AT(2, 1);
	made.stack[2] = SLOT(21);
	made.stack[3] = SLOT(12);
	made.stack[4] = AT(3, 0);
	made.stack[20] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(1, 0), AT(2, 1), AT(3, 0), AT(0, 7));
}

UNIT(frame_pointers_lead_through_code_without_cfi)
{
	X86(BARE);
	set(RBP, SLOT(2));
	made.stack[2] = SLOT(6);
	made.stack[3] = AT(NO_CFI, 16);
	made.stack[7] = AT(1, 8);
	made.stack[8] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(NO_CFI, 0), AT(NO_CFI, 15), AT(1, 7), AT(0, 7));
	made.stack[2] = 0;
	EXPECT(WALK_ROOT, AT(NO_CFI, 0), AT(NO_CFI, 15));
	made.stack[2] = SLOT(2);
	EXPECT(WALK_NO_RULE, AT(NO_CFI, 0), AT(NO_CFI, 15));
}

UNIT(what_is_no_frame_pointer_gives_no_frame)
{
	static const uint64_t values[] = { 0, 7, SLOT(2) + 1, SLOT(4), SLOT(30), SLOT(500) };

	X86(BARE);
	made.stack[5] = SLOT(1);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		set(RBP, values[i]);
		EXPECT(WALK_NO_RULE, AT(NO_CFI, 0));
	}
	set(RBP, 0);
	EXPECT(WALK_ROOT, BASE + MADE_ENTRY + 8);
}

UNIT(each_bound_ends_the_walk_with_its_reason)
{
	X86(BARE, MADE_FUNCTION(DW_CFA_def_cfa_offset, 0, SAVED(RIP, 0)));
	for (size_t i = 0; i < ARRAY_SIZE(made.stack); i++)
		made.stack[i] = AT(1, 8);
	made.walk.stack_size = 15;
	EXPECT(WALK_UNCOPIED, AT(1, 0), AT(1, 7));
	made.walk.stack_is_cut = true;
	EXPECT(WALK_SHORT, AT(1, 0), AT(1, 7));
	made.walk.stack_size = 64;
	made.walk.capacity = 3;
	EXPECT(WALK_TOO_DEEP, AT(1, 0), AT(1, 7), AT(1, 7));
	made.stack[0] = made.stack[1] = AT(2, 8);
	EXPECT(WALK_BAD_RULE, AT(1, 0), AT(2, 7)); /* its frame would not rise */
	made.stack[0] = SLOT(3);
	EXPECT(WALK_UNMAPPED, AT(1, 0));
	EXPECT(WALK_UNMAPPED, 12345);
}

UNIT(arm64_uses_the_link_register_only_in_the_first_frame)
{
	ARM(BARE, ARM_SIGNING);
	set(LR, AT(2, 24));
	made.stack[1] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(1, 8), AT(2, 23), AT(0, 7));
	set(LR, AT(1, 8));
	EXPECT(WALK_BAD_RULE, AT(1, 0), AT(1, 7));
}

UNIT(arm64_return_addresses_lose_their_signature)
{
	/* For address spaces of 48, 52 and 39 bits, and with the top byte in use too. */
	static const uint64_t signatures[] = { 0x0035000000000000, 0x0070000000000000,
					       0x0012348000000000, 0xa51f000000000000 };

	ARM(ARM_SIGNING);
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++) {
		made.stack[1] = AT(1, 24) | signatures[i];
		made.stack[7] = AT(0, 8) | signatures[i];
		EXPECT(WALK_ROOT, AT(1, 16), AT(1, 23), AT(0, 7));
		set(LR, AT(0, 8) | signatures[i]);
		EXPECT(WALK_ROOT, AT(1, 4), AT(0, 7));
		EXPECT(WALK_ROOT, AT(1, 48), AT(0, 7));
	}
	X86(BARE);
	made.stack[0] = AT(0, 8) | signatures[0];
	EXPECT(WALK_UNMAPPED, AT(1, 0));
}

UNIT(arm64_plt_stubs_have_no_cfi)
{
	ARM(ARM_SIGNING);
	set(LR, AT(1, 24));
	made.stack[1] = AT(0, 8);
	made.stack[3] = AT(0, 16);
	EXPECT(WALK_ROOT, BASE + MADE_PLT + 40, AT(1, 23), AT(0, 7));
	EXPECT(WALK_ROOT, BASE + MADE_PLT, AT(1, 23), AT(0, 7));
	EXPECT(WALK_ROOT, BASE + MADE_PLT + 4, AT(1, 23), AT(0, 15));
}

UNIT(arm64_signal_frames_have_none_either)
{
	uint64_t *saved = made.stack + 312 / 8;

	ARM(BARE);
	set(LR, BASE + MADE_SIGNAL_RETURN);
	saved[LR] = AT(0, 8);
	saved[SP] = SLOT(100);
	saved[PC] = AT(1, 12);
	EXPECT(WALK_ROOT, AT(1, 0), BASE + MADE_SIGNAL_RETURN, AT(1, 12), AT(0, 7));
	EXPECT(WALK_ROOT, BASE + MADE_SIGNAL_RETURN + 4, AT(1, 12), AT(0, 7));
}

UNIT(arm64_vdso_functions_without_a_frame_return_to_the_link_register)
{
	ARM(BARE);
	set(LR, AT(0, 8));
	EXPECT(WALK_ROOT, BASE + MADE_VDSO + 4, AT(0, 7));
	EXPECT(WALK_NO_RULE, BASE + MADE_VDSO + 8);
}

UNIT(arm64_finds_the_stack_pointer_again_after_a_frame_pointer)
{
	ARM(ARM_SIGNING, MADE_FUNCTION(DW_CFA_def_cfa_offset, 16, SAVED(LR, 2)));
	set(X29, SLOT(2));
	made.stack[2] = SLOT(10);
	made.stack[3] = AT(1, 24);
	made.stack[11] = AT(2, 8);
	made.stack[16] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(NO_CFI, 0), AT(1, 23), AT(2, 7), AT(0, 7));
	made.stack[3] = AT(2, 8);
	EXPECT(WALK_BAD_RULE, AT(NO_CFI, 0), AT(2, 7));
}

/* Function 1 is CPython's, and finds its frame by the frame pointer. */
UNIT(each_instruction_of_pythons_trampolines_on_x86_64)
{
	static const struct {
		uint64_t pushed, rbp;
	} steps[] = { { 0, SLOT(8) }, { 1, SLOT(8) }, { 1, SLOT(0) } };

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		X86(X86_FRAMED, BARE);
		made.walk.stack += 8 * (1 - steps[i].pushed);
		made.walk.stack_size -= 8;
		set(RSP, SLOT(1 - steps[i].pushed));
		set(RBP, steps[i].rbp);
		made.stack[0] = steps[i].rbp == SLOT(0) ? SLOT(8) : AT(2, 8); /* or a stale word */
		made.stack[1] = AT(1, 20);
		made.stack[9] = AT(0, 8);
		EXPECT(WALK_ROOT, ARENA + 4, AT(1, 19), AT(0, 7));
	}
	set(RBP, SLOT(8));
	made.stack[1] = AT(2, 20);
	EXPECT(WALK_ROOT, ARENA + 4, AT(0, 7)); /* other generated code */

	X86(BARE, BARE);
	made.stack[0] = ARENA + 6;
	made.stack[2] = AT(2, 20);
	made.stack[3] = AT(0, 8);
	EXPECT(WALK_ROOT, AT(1, 0), ARENA + 5, AT(2, 19), AT(0, 7)); /* from an extension module */
}

/* Function 1 is CPython's, and keeps no frame pointer. */
UNIT(each_instruction_of_pythons_trampoline_on_arm64)
{
	const uint64_t back = AT(1, 20) | UINT64_C(0x2a) << 48;

	for (uint64_t offset = 0; offset <= 16; offset += 4) {
		size_t top = offset == 0 || offset == 16 ? 2 : 0;

		ARM(MADE_FUNCTION(DW_CFA_def_cfa_offset, 32, SAVED(LR, 1)), BARE);
		made.walk.stack += 8 * top;
		made.walk.stack_size -= 16;
		set(SP, SLOT(top));
		set(X29, offset == 8 || offset == 12 ? SLOT(0) : 77);
		set(LR, offset == 12 ? ARENA + 12 : back);
		made.stack[0] = 77;
		made.stack[1] = back;
		made.stack[5] = AT(0, 8);
		EXPECT(WALK_ROOT, ARENA + offset, AT(1, 19), AT(0, 7));
		if (offset == 12)
			EXPECT(WALK_ROOT, AT(2, 0), ARENA + 11, AT(1, 19), AT(0, 7));
	}
}

UNIT(rules_are_made_once_and_shared)
{
	X86(X86_FRAMED, X86_FRAMED);

	const struct rule *rule = cfi_rule(made.cfi, AT(1, 8) - BASE);
	size_t bytes = cfi_bytes(made.cfi);

	assert_ptr_equal(cfi_rule(made.cfi, AT(1, 8) - BASE), rule);
	assert_int_equal(cfi_bytes(made.cfi), bytes);
	assert_ptr_equal(cfi_rule(made.cfi, AT(2, 12) - BASE), rule);
}

UNIT(sampled_registers_get_dwarfs_numbers)
{
	struct registers registers;

	/* bx, bp, sp, ip, flags and r15 */
	machine_read_registers(&machine_x86_64, 0x8003c2, (uint64_t[]){ 1, 2, 3, 4, 5, 6 },
			       &registers);
	assert_int_equal(registers.known, 1 << RBX | 1 << RBP | 1 << RSP | 1 << RIP | 1 << 15);
	assert_int_equal(registers.values[RBX], 1);
	assert_int_equal(registers.values[RIP], 4);
	assert_int_equal(registers.values[15], 6);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			the_kernels_chain_goes_on_past_the_copy_only_as_far_as_it_is_exact),
		cmocka_unit_test(each_instruction_of_a_prologue_and_an_epilogue),
		cmocka_unit_test(functions_that_begin_alike_keep_their_own_rows),
		cmocka_unit_test(a_call_that_ends_its_function),
		cmocka_unit_test(
			a_register_that_the_cfi_does_not_mention_is_kept_only_if_the_abi_says_so),
		cmocka_unit_test(a_return_address_in_a_register_as_in_vfork),
		cmocka_unit_test(the_expression_of_a_lazy_plt),
		cmocka_unit_test(expressions_are_run),
		cmocka_unit_test(expressions_that_are_broken_end_the_walk),
		cmocka_unit_test(a_signal_frame_restores_every_register_and_an_exact_address),
		cmocka_unit_test(frame_pointers_lead_through_code_without_cfi),
		cmocka_unit_test(what_is_no_frame_pointer_gives_no_frame),
		cmocka_unit_test(each_bound_ends_the_walk_with_its_reason),
		cmocka_unit_test(arm64_uses_the_link_register_only_in_the_first_frame),
		cmocka_unit_test(arm64_return_addresses_lose_their_signature),
		cmocka_unit_test(arm64_plt_stubs_have_no_cfi),
		cmocka_unit_test(arm64_signal_frames_have_none_either),
		cmocka_unit_test(arm64_vdso_functions_without_a_frame_return_to_the_link_register),
		cmocka_unit_test(arm64_finds_the_stack_pointer_again_after_a_frame_pointer),
		cmocka_unit_test(each_instruction_of_pythons_trampolines_on_x86_64),
		cmocka_unit_test(each_instruction_of_pythons_trampoline_on_arm64),
		cmocka_unit_test(rules_are_made_once_and_shared),
		cmocka_unit_test(sampled_registers_get_dwarfs_numbers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
