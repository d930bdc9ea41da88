#include "common/xml.h"

#include <string.h>

#include "common/text.h"

void xml_add_text(struct buf *out, const char *text)
{
	AUTO(buf_done) struct buf printable = { 0 };

	text_add_printable(&printable, text);
	for (const char *at = buf_text(&printable); *at;) {
		size_t plain = strcspn(at, "<>&\"");

		buf_add(out, at, plain);
		at += plain;
		if (*at)
			buf_printf(out, "&#%d;", *at++);
	}
	out->failed |= printable.failed;
}
