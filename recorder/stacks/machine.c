#include "recorder/stacks/machine.h"

#include <elf.h>
#include <string.h>

#define NONE REGISTER_NONE

const struct machine machine_x86_64 = {
	.elf_machine = EM_X86_64,
	.sp = 7,
	.fp = 6,
	.pc = 16,
	.link = NONE,
	.preserved = 0xf048, /* rbx, rbp, r12 to r15 */
	.sampled_count = 24,
	.from_sampled = { 0,    3,    2,    1,    4, 5, 6,  7,  16, NONE, NONE, NONE,
			  NONE, NONE, NONE, NONE, 8, 9, 10, 11, 12, 13,   14,   15 },
};

const struct machine machine_arm64 = {
	.elf_machine = EM_AARCH64,
	.sp = 31,
	.fp = 29,
	.pc = 32,
	.link = 30,
	.preserved = 0x3ff80000, /* x19 to x29 */
	.sampled_count = 33,
	.from_sampled = { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
			  17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32 },
};

const struct machine *machine_named(const char *name)
{
#if defined(__x86_64__)
	name = name ? name : "x86_64";
#else
	name = name ? name : "aarch64";
#endif
	if (!strcmp(name, "x86_64"))
		return &machine_x86_64;
	return !strcmp(name, "aarch64") || !strcmp(name, "arm64") ? &machine_arm64 : NULL;
}

void machine_read_registers(const struct machine *machine, uint64_t mask, const uint64_t *sampled,
			    struct registers *ret)
{
	*ret = (struct registers){ 0 };
	for (mask &= register_bit(machine->sampled_count) - 1; mask; mask &= mask - 1, sampled++) {
		unsigned number = machine->from_sampled[__builtin_ctzll(mask)];

		if (number == REGISTER_NONE)
			continue;
		ret->values[number] = *sampled;
		ret->known |= register_bit(number);
	}
}
