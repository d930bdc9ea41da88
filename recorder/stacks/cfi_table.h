/* recorder/stacks/cfi_table.h: one .eh_frame or .debug_frame in libdw's hands, within limits.
 * libdw never sees the file. It gets an image in memory with only the table, once that has been
 * measured. One thread may open a table, and hand it to another to ask. */
#pragma once
#include "recorder/stacks/layout.h"
#include "recorder/stacks/libdw.h"

/* For all look-ups in a table's costly functions together. It is about a second of CPU. */
#define CFI_TABLE_WORK_MAX (256 * MIB)

struct cfi_table;

/* Blocks, and `fd` may be closed after it. An empty source gives NULL, which all these calls take.
 * Returns 0, -EFBIG if it would need more than `room` bytes, -EBADMSG, or another -errno. */
int cfi_table_open(int fd, const struct machine *machine, const struct cfi_source *source,
		   size_t room, struct cfi_table **ret);
void cfi_table_free(struct cfi_table *table);

/* Returns 0 with a row that the caller frees, -ENOENT, or -E2BIG for a function whose CFI is broken
 * or would cost too much. */
int cfi_table_find(struct cfi_table *table, uint64_t address, Dwarf_Frame **ret);

/* No more than `room`. */
size_t cfi_table_bytes(const struct cfi_table *table);
