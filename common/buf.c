#include "common/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/shortage.h"

void buf_done(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){ 0 };
}

void buf_clear(struct buf *buf)
{
	buf->size = 0;
	buf->failed = false;
}

void *buf_extend(struct buf *buf, size_t size)
{
	if (buf->failed || size > SIZE_MAX / 2 - buf->size) {
		buf->failed = true;
		return NULL;
	}
	if (!buf->data || buf->size + size > buf->capacity) {
		size_t capacity = MAX(MAX(buf->capacity * 2, buf->size + size), (size_t)64);
		uint8_t *data = realloc(buf->data, capacity);

		if (!data) {
			shortage_note(-ENOMEM);
			buf->failed = true;
			return NULL;
		}
		buf->data = data;
		buf->capacity = capacity;
	}
	buf->size += size;
	return buf->data + buf->size - size;
}

void buf_add(struct buf *buf, const void *data, size_t size)
{
	void *room = size ? buf_extend(buf, size) : NULL;

	if (room)
		memcpy(room, data, size);
}

void buf_add_zeros(struct buf *buf, size_t size)
{
	void *room = buf_extend(buf, size);

	if (room)
		memset(room, 0, size);
}

void buf_add_u32(struct buf *buf, uint32_t value)
{
	buf_add(buf, &value, sizeof(value));
}

void buf_add_u64(struct buf *buf, uint64_t value)
{
	buf_add(buf, &value, sizeof(value));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	int length = vsnprintf(NULL, 0, format, args);
	va_end(args);

	char *room = length < 0 ? NULL : buf_extend(buf, (size_t)length + 1);

	if (!room) {
		buf->failed = true;
		return;
	}
	va_start(args, format);
	vsnprintf(room, (size_t)length + 1, format, args);
	va_end(args);
	buf->size--;
}

const char *buf_text(struct buf *buf)
{
	buf_add_zeros(buf, 1);
	if (buf->failed)
		return "";
	buf->size--;
	return (const char *)buf->data;
}

void buf_consume(struct buf *buf, size_t size)
{
	buf->size -= size;
	if (size && buf->size)
		memmove(buf->data, buf->data + size, buf->size);
}

int array_reserve(void *array_address, size_t *capacity, size_t count, size_t item_size)
{
	void **array = array_address;

	if (count <= *capacity)
		return 0;

	size_t wanted = MAX(MAX(*capacity * 2, count), (size_t)4);
	char *grown = reallocarray(*array, wanted, item_size);

	if (!grown)
		return shortage_note(-ENOMEM);
	memset(grown + *capacity * item_size, 0, (wanted - *capacity) * item_size);
	*array = grown;
	*capacity = wanted;
	return 0;
}
