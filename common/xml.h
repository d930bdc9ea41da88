/* common/xml.h: other people's text in XML. */
#pragma once
#include "common/buf.h"

/* Appends `text` so that it stays text, in an element or between double quotes. */
void xml_add_text(struct buf *out, const char *text);
