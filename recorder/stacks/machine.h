/* recorder/stacks/machine.h: what a stack walk needs to know of an architecture.
 * These are tables, so either host can unwind for both. Registers have DWARF's numbers. */
#pragma once
#include "common/base.h"

#define REGISTER_COUNT 33
#define REGISTER_NONE UINT8_MAX

static inline uint64_t register_bit(unsigned number)
{
	return UINT64_C(1) << number;
}

struct machine {
	uint16_t elf_machine;
	uint8_t sp, fp, pc;
	uint8_t link;       /* where a call leaves its return address, or REGISTER_NONE */
	uint64_t preserved; /* the registers that a callee must give back unchanged */

	/* By perf's number for a register. */
	uint8_t sampled_count;
	uint8_t from_sampled[REGISTER_COUNT];
};

extern const struct machine machine_x86_64, machine_arm64;

/* By the name that uname gives it, or NULL. A NULL name means this host. */
const struct machine *machine_named(const char *name);

struct registers {
	uint64_t values[REGISTER_COUNT + 1]; /* the walk keeps the CFA in the last */
	uint64_t known;                      /* a bit for each */
};

/* `sampled` has a word for each bit of `mask`, as in a sample. */
void machine_read_registers(const struct machine *machine, uint64_t mask, const uint64_t *sampled,
			    struct registers *ret);
