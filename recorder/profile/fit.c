#include "recorder/profile/fit.h"

#include "common/text.h"

void add_fitted(struct buf *out, const char *name, size_t room)
{
	size_t start = out->size, letters = 0, cut = 0;

	text_add_printable(out, name);
	for (size_t i = start; i < out->size; i++)
		if ((out->data[i] & 0xc0) != 0x80 && ++letters == room)
			cut = i;
	if (letters > room) {
		out->size = cut;
		buf_printf(out, "\xe2\x80\xa6");
	}
}
