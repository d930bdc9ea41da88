/* common/buf.h: a growing run of bytes, and growing arrays.
 * A zeroed buf is empty. A failed allocation sets `failed` and makes later additions do nothing,
 * so a series of additions needs one check, at its end. */
#pragma once
#include "common/base.h"

struct buf {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

void buf_done(struct buf *buf);

/* Empties the buffer and keeps its memory. */
void buf_clear(struct buf *buf);

/* Adds `size` bytes with no set value, and returns them, or NULL. */
void *buf_extend(struct buf *buf, size_t size);

void buf_add(struct buf *buf, const void *data, size_t size);
void buf_add_zeros(struct buf *buf, size_t size);
void buf_add_u32(struct buf *buf, uint32_t value);
void buf_add_u64(struct buf *buf, uint64_t value);

/* Adds text. A NUL follows it, outside `size`. */
void buf_printf(struct buf *buf, const char *format, ...) PRINTF(2, 3);

/* The contents as a string, valid until the next change. It is empty after a failure. */
const char *buf_text(struct buf *buf);

/* Removes the first `size` bytes. */
void buf_consume(struct buf *buf, size_t size);

/* Makes room for `count` items in a malloc'd array. Gives 0 or -ENOMEM. New room is zeroed. */
#define ARRAY_RESERVE(array, capacity, count) \
	array_reserve(&(array), &(capacity), count, sizeof(__typeof__(*(array))))
int array_reserve(void *array_address, size_t *capacity, size_t count, size_t item_size);
