/* recorder/stacks/cfi.h: one ELF image's call frame information, and the rules made from it so far.
 * The file is untrusted. One thread may open it, and hand it to another to ask. */
#pragma once
#include "recorder/stacks/rule.h"

#define CFI_BYTES_MAX (64 * MIB) /* of a file's tables, uncompressed */

struct cfi;

/* Reads all that it will need, so this blocks, and `fd` may be closed after it. Call libdw_load()
 * first. Returns 0, -ENOEXEC for what is no ELF image of `machine`, -EFBIG, -EBADMSG for a
 * table that is broken as a whole, or another -errno. */
int cfi_open(int fd, const struct machine *machine, bool is_vdso, struct cfi **ret);
void cfi_free(struct cfi *cfi); /* takes NULL */

/* Takes the .debug_frame that stripping moved into a debug file, before any rule is asked for. */
void cfi_add_debug_file(struct cfi *cfi, int fd);

/* The rule for the code at an offset in the file, which lasts until cfi_free(), or NULL without
 * memory. It is made once for each offset, and the file is never read. */
const struct rule *cfi_rule(struct cfi *cfi, uint64_t offset);

/* The rule if cfi_rule() has already given it, or NULL. This changes nothing. */
const struct rule *cfi_known_rule(const struct cfi *cfi, uint64_t offset);

/* The memory that it holds. */
size_t cfi_bytes(const struct cfi *cfi);
