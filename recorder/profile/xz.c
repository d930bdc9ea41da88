#include "recorder/profile/xz.h"

#include <dlfcn.h>
#include <lzma.h>

typedef __typeof__(lzma_stream_buffer_decode) decode_fn;

/* A static program cannot load a library. It has this one if it has libdw, which needs it too. */
static decode_fn *find_decoder(void)
{
#ifndef LREC_STATIC
	static void *library;

	library = library ?: dlopen("liblzma.so.5", RTLD_LAZY | RTLD_LOCAL);
	return library ? dlsym(library, "lzma_stream_buffer_decode") : NULL;
#elif defined(LREC_LINK_LIBDW)
	return lzma_stream_buffer_decode;
#else
	return NULL;
#endif
}

void *xz_unpack(const void *data, size_t size, size_t *ret_size)
{
	decode_fn *decode = find_decoder();
	/* Only the pages that are written take memory. */
	AUTO_FREE uint8_t *out = decode ? malloc(XZ_UNPACKED_MAX) : NULL;
	uint64_t memory_allowed = XZ_UNPACKED_MAX;
	size_t taken = 0;

	*ret_size = 0;
	if (!out || decode(&memory_allowed, 0, NULL, data, &taken, size, out, ret_size,
			   XZ_UNPACKED_MAX) != LZMA_OK)
		return NULL;
	return TAKE(out);
}
