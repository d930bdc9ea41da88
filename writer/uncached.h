/* writer/uncached.h: copying into memory that only the disk will read.
 * Streaming stores spare the CPU from reading its old contents, and the workload from losing its
 * cache to them. Where there are none, this is memcpy. */
#pragma once
#include <stddef.h>

/* Like memcpy. */
void *uncached_copy(void *to, const void *from, size_t size);

/* Fetches what follows in a ring, as uncached_copy() does, for one who copies in another way. */
void uncached_read_ahead(const void *from, size_t size);

/* Call it before another thread or a device reads what was copied. */
void uncached_fence(void);
