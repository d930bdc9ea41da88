/* common/sideband_kinds.h: the kinds of record that describe tasks and their code. */
#pragma once

enum sideband_kind {
	SIDEBAND_MMAP = 1, /* mappings, kernel modules and BPF symbols */
	SIDEBAND_COMM = 2,
	SIDEBAND_TASK = 4, /* forks and exits */
	SIDEBAND_ALL = SIDEBAND_MMAP | SIDEBAND_COMM | SIDEBAND_TASK,
};
