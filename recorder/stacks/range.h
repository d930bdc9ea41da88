/* recorder/stacks/range.h: a run of addresses, or of offsets in a file. */
#pragma once
#include "common/base.h"

struct range {
	uint64_t start, size;
};

static inline bool in_range(struct range range, uint64_t value)
{
	return value - range.start < range.size;
}
