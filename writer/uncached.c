#include "writer/uncached.h"

#include <string.h>

#include "common/base.h"

#define LINE 64
/* The source is mostly a ring that another CPU has just written. The hardware's own prefetching
 * stops at the end of each of its pages. */
#define READ_AHEAD \
	(8 * KIB + 256) /* to the same place in the next sample with a default stack copy */

void uncached_read_ahead(const void *from, size_t size)
{
	for (size_t at = 0; at < size; at += LINE)
		__builtin_prefetch((const char *)from + at + READ_AHEAD, 0, 2);
}

#ifdef __x86_64__
#include <emmintrin.h>

static void stream_word(uint8_t *to, const uint8_t *from)
{
	long long word;

	memcpy(&word, from, sizeof(word));
	_mm_stream_si64((long long *)to, word);
}

static void stream_line(uint8_t *to, const uint8_t *from)
{
	__builtin_prefetch(from + READ_AHEAD);
#pragma GCC unroll 4
	for (size_t at = 0; at < LINE; at += sizeof(__m128i))
		_mm_stream_si128((__m128i *)(to + at),
				 _mm_loadu_si128((const __m128i *)(from + at)));
}

void *uncached_copy(void *to, const void *from, size_t size)
{
	uint8_t *out = to;
	const uint8_t *in = from;
	size_t at = 0;

	if (((uintptr_t)to | size) % 8)
		return memcpy(to, from, size);
	for (; at < size && (uintptr_t)(out + at) % LINE; at += 8)
		stream_word(out + at, in + at);
	for (; at + LINE <= size; at += LINE)
		stream_line(out + at, in + at);
	for (; at < size; at += 8)
		stream_word(out + at, in + at);
	return to;
}

void uncached_fence(void)
{
	_mm_sfence();
}

#else

void *uncached_copy(void *to, const void *from, size_t size)
{
	return memcpy(to, from, size);
}

void uncached_fence(void)
{
}

#endif
