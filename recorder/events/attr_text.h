/* recorder/events/attr_text.h: an attr as one line, for -vv. */
#pragma once
#include "common/buf.h"
#include "common/format.h"

/* Appends the type, the config and every other field that is not 0, under the kernel's names. */
void attr_format(const union attr *attr, struct buf *out);
