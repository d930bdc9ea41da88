/* recorder/stacks/cfi_cost.h: what a table of CFI can make libdw spend.
 * libdw has no limits of its own: one instruction that names a huge register makes it clear 2 GB,
 * and it runs a function's instructions anew for each address. So a table is measured before libdw
 * sees it. This steps over the instructions, and what they mean is left to libdw. */
#pragma once
#include "recorder/stacks/layout.h"
#include "recorder/stacks/libdw.h"

/* A function that is past one of these is never looked up. */
#define CFI_REGISTERS_MAX 256  /* register numbers */
#define CFI_REMEMBERED_MAX 256 /* states at one time */
#define CFI_EXPRESSION_MAX 512 /* bytes */
#define CFI_WORK_MAX MIB       /* of one look-up, in about bytes of instructions */

/* Functions that take more than this to look up are listed. */
#define CFI_WORK_PLAIN (4 * KIB)
#define CFI_COSTLY_MAX 4096

#define CFI_WORK_REFUSED UINT32_MAX

struct costly_function {
	struct range code;
	uint32_t work;
};

struct cfi_cost {
	size_t bytes; /* the most that libdw may keep, besides what it keeps for each look-up */
	bool indexed; /* the index leads only to entries that were measured; else libdw must not see
			 it */
	struct costly_function *costly;
	size_t costly_count, costly_capacity;
};

/* `entries` and `index` are the bytes of `source`. An open-ended table is cut at its end.
 * Returns 0, -EFBIG if it needs more than `room` bytes, -EBADMSG, or -ENOMEM. The caller zeroes
 * `ret`, and frees its list in any case. */
int cfi_cost_measure(const struct cfi_source *source, Elf_Data *entries, const Elf_Data *index,
		     size_t room, struct cfi_cost *ret);

/* The work of a look-up, or 0 if it is no more than CFI_WORK_PLAIN. */
uint32_t cfi_cost_at(const struct cfi_cost *cost, uint64_t address);
