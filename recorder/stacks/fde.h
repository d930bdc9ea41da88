/* recorder/stacks/fde.h: one function's entry in a table of CFI, and what it can make libdw spend.
 * libdw has no limits of its own: one instruction that names a huge register makes it clear 2 GB,
 * and any user's program can be sampled. So this steps over the instructions before libdw sees
 * them. What they mean is left to libdw. */
#pragma once
#include "recorder/images/libdw.h"
#include "recorder/stacks/range.h"

/* A function that is past one of these is never looked up. */
#define CFI_REGISTERS_MAX 256  /* register numbers */
#define CFI_REMEMBERED_MAX 256 /* states at one time */
#define CFI_EXPRESSION_MAX 512 /* bytes */
#define CFI_WORK_MAX MIB       /* of one look-up, in about bytes of instructions */

#define CFI_WORK_REFUSED UINT32_MAX

/* The contents of an .eh_frame or a .debug_frame, which are untrusted. */
struct cfi_section {
	const uint8_t *bytes;
	size_t size;
	uint64_t address;
	bool is_debug_frame;
};

/* An entry less its length and its id, which alone differ between the two kinds of section. */
struct cfi_body {
	const uint8_t *start, *instructions, *end;
};

struct fde {
	struct range code;
	struct cfi_body own, cie;
	uint64_t code_alignment;
	uint8_t encoding; /* of addresses */
};

/* Returns 0, -ENOENT for a CIE or the mark of an end, or -EBADMSG. `ret_next` gets the offset of
 * the next entry, or the section's size if that cannot be told. */
int fde_read(const struct cfi_section *section, uint64_t offset, struct fde *ret,
	     uint64_t *ret_next);

/* The work of one look-up, or CFI_WORK_REFUSED. */
uint32_t fde_work(const struct fde *fde);

/* A hash of the instructions that are in force at an address, or 0 if that cannot be told. Most
 * functions begin alike, so few are distinct. The entry must be one that fde_work() accepts. */
uint64_t fde_row_key(const struct fde *fde, uint64_t address);
