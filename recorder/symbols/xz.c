#include "recorder/symbols/xz.h"

#include <lzma.h>

#include "recorder/host/library.h"

#define LZMA_FUNCTIONS(each) each(lzma_stream_buffer_decode)

static struct {
	LZMA_FUNCTIONS(LIBRARY_MEMBER)
} lzma;

/* A static program has this library if it has libdw, which needs it too. */
bool xz_load(void)
{
#ifndef LREC_STATIC
	static const struct library library = { "liblzma.so.5", "xz needs liblzma", "liblzma5" };
	struct error ignored;

	return lzma.lzma_stream_buffer_decode ||
	       LIBRARY_LOAD(lzma, LZMA_FUNCTIONS, &library, &ignored) == 0;
#elif defined(LREC_LINK_LIBDW)
	return LIBRARY_LINK(lzma, LZMA_FUNCTIONS) == 0;
#else
	return false;
#endif
}

void *xz_unpack(const void *data, size_t size, size_t *ret_size)
{
	/* Only the pages that are written take memory. */
	AUTO_FREE uint8_t *out = xz_load() ? malloc(XZ_UNPACKED_MAX) : NULL;
	uint64_t memory_allowed = XZ_UNPACKED_MAX;
	size_t taken = 0;

	*ret_size = 0;
	if (!out || lzma.lzma_stream_buffer_decode(&memory_allowed, 0, NULL, data, &taken, size,
						   out, ret_size, XZ_UNPACKED_MAX) != LZMA_OK)
		return NULL;
	return TAKE(out);
}
