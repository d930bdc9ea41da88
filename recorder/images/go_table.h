/* recorder/images/go_table.h: the functions in a Go program's .gopclntab, which stripping leaves.
 * The file is untrusted. Any thread may call. */
#pragma once
#include "common/base.h"

#define GO_TABLE_BYTES_MAX (128 * MIB)

/* `name` is lent for the call. Returns 0, or a negative errno that ends the listing. */
typedef int go_function_fn(void *context, const char *name, uint64_t address, uint64_t size);

/* Lists the functions of a 64-bit image from Go 1.16 or later. Returns 0, -ENODATA if it has no
 * such table, -EFBIG, -EBADMSG, or another -errno. */
int go_table_each(int fd, go_function_fn *take, void *context);
