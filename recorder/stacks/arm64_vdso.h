/* recorder/stacks/arm64_vdso.h: what arm64's vDSO, which has no CFI, shows in its instructions. */
#pragma once
#include "recorder/stacks/range.h"

/* By offset, which in a vDSO is the address too. A range that was not found is empty. */
struct arm64_vdso {
	struct range signal_return;
	struct range frameless; /* functions that leave the stack and the link register alone */
};

struct arm64_vdso arm64_vdso_read(int fd, struct range text);
