/* recorder/events/attr_text.h: the names of an attr's bits, and an attr as one line, for -vv. */
#pragma once
#include "common/buf.h"
#include "common/format.h"
#include "common/units.h"

#define ATTR_FLAGS_WORD 5

/* `names` are in the order of their bits, between spaces. They are spelled out because a capture
 * can be newer than the headers that lrec was built with. A bit past them is "bitN". */
struct unit_text attr_bit_name(const char *names, unsigned bit);
struct unit_text attr_flag_name(unsigned bit);

/* Appends the type, the config and every other field that is not 0, under the kernel's names. */
void attr_format(const union attr *attr, struct buf *out);
