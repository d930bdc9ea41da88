/* recorder/embed/kernel_names.h: the names in the kernel, its modules and the BPF programs from
 * before the capture. They come from kallsyms, which is read again if the modules change. */
#pragma once
#include "recorder/embed/naming.h"

/* Set the first two, and zero the rest. */
struct kernel_names {
	struct naming *naming;
	bool with_bpf; /* records tell of later programs, which kallsyms would misname */

	struct symbols core, modules;
	struct touches waiting;  /* for the first reading */
	struct touches in_doubt; /* outside the core, since the modules were last looked at */
	uint64_t modules_key;    /* a hash of their names and places */
	uint64_t readings;
	uint64_t checked_at;
	bool checking;
};

void kernel_names_touch(struct kernel_names *kernel, const struct touch *touch);

/* With `urgent`, the modules are looked at now. Returns whether names are about to come. */
bool kernel_names_tend(struct kernel_names *kernel, bool urgent);

/* No job may be pending. */
void kernel_names_done(struct kernel_names *kernel);
