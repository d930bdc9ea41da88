/* The walker, on untrusted CFI and an untrusted stack. After a byte of flags comes a whole ELF
 * file, or else the stack and then the CFI programs of a made-up one. */
#include "../unit/made_image.h"
#include "fuzz.h"
#include "recorder/stacks/walk.h"

#define STACK UINT64_C(0x7000000)
#define STACK_WORDS 80
#define FUNCTIONS 4
#define DEPTH 64

enum flags {
	ARM64 = 1,
	WHOLE_FILE = 2,
	SIGNAL_FRAME = 4,
	CUT = 8,
};

static enum walk_end find(void *cfi, uint64_t address, const struct rule **ret)
{
	static const struct rule go = { RULE_GO, .cfa = { .base = 7, .offset = 24 },
					.return_address = { RECIPE_LOADS, .base = REGISTER_CFA,
							    .offset = -8 } };

	*ret = address < MADE_END ? cfi_rule(cfi, address) : NULL;
	if (*ret && (*ret)->kind == RULE_ABSENT && address % 8 < 4)
		*ret = &go;
	return *ret ? WALK_GOES_ON : WALK_UNMAPPED;
}

/* Random words would nearly all be neither code nor stack. */
static uint64_t word_from(uint8_t byte)
{
	uint64_t index = byte % 64;

	switch (byte / 64) {
	case 0:
		return MADE_TEXT + index * 20;
	case 1:
		return STACK + index * 8;
	case 2:
		return index << 48 | index << 8;
	default:
		return (index - 32) * (index % 2 ? 1 : UINT64_C(1) << 58);
	}
}

static void make_file(struct buf *image, const struct machine *machine, unsigned flags,
		      const uint8_t *data, size_t size)
{
	struct made_function functions[FUNCTIONS];

	if (flags & WHOLE_FILE) {
		buf_add(image, data, size);
		return;
	}
	for (size_t i = 0; i < FUNCTIONS; i++)
		functions[i] =
			(struct made_function){ data + i * (size / FUNCTIONS), size / FUNCTIONS,
						i == 1 && (flags & SIGNAL_FRAME) };
	made_image(image, machine, functions, FUNCTIONS);
}

static void walk_from(struct walk walk, const uint8_t *bytes, uint64_t pc)
{
	for (size_t i = 0; i < REGISTER_COUNT; i++)
		walk.registers.values[i] = word_from(bytes[i]);
	walk.registers.values[walk.machine->sp] = STACK;
	walk.registers.values[walk.machine->pc] = pc;
	walk.registers.known = register_bit(walk.machine->pc + 1) - 1;
	if (walk_stack(&walk) >= WALK_END_COUNT || walk.count > DEPTH || walk.frames[0] != pc)
		abort();
	for (size_t i = 1; i < walk.count; i++)
		if (walk.frames[i] >= MADE_END)
			abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 1 + STACK_WORDS)
		return 0;

	const struct machine *machine = data[0] & ARM64 ? &machine_arm64 : &machine_x86_64;
	AUTO(buf_done) struct buf image = { 0 };
	uint64_t stack[STACK_WORDS], frames[DEPTH];
	struct walk walk = { machine,
			     find,
			     .stack = (const uint8_t *)stack,
			     .stack_size = sizeof(stack) - data[0] / 16,
			     .stack_is_cut = data[0] & CUT,
			     .fp_chain = stack,
			     .fp_chain_length = STACK_WORDS / 4,
			     .frames = frames,
			     .capacity = DEPTH };
	struct cfi *cfi;

	make_file(&image, machine, data[0], data + 1 + STACK_WORDS, size - 1 - STACK_WORDS);
	if (made_image_open(&image, machine, &cfi) < 0)
		return 0;
	walk.context = cfi;
	for (size_t i = 0; i < STACK_WORDS; i++)
		stack[i] = word_from(data[1 + i]);
	for (uint64_t pc = MADE_TEXT; pc < MADE_TEXT + 5 * MADE_FUNCTION_SIZE; pc += 100)
		walk_from(walk, data + 1, pc);
	walk_from(walk, data + 1, MADE_PLT + 8);
	walk_from(walk, data + 1, MADE_SIGNAL_RETURN);
	cfi_free(cfi);
	return 0;
}
