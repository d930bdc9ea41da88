/* recorder/commands/gate/scratch.h: a private folder in TMPDIR, which holds only files. */
#pragma once
#include <limits.h>

#include "common/error.h"

/* A zeroed one has no folder. */
struct scratch {
	char *path; /* absolute */
};

struct scratch_path {
	char text[PATH_MAX];
};

int scratch_make(struct scratch *scratch, struct error *err);

/* The path of the file with the formatted name. */
struct scratch_path scratch_file(const struct scratch *scratch, const char *format, ...)
	PRINTF(2, 3);

/* Removes it, with its files. */
void scratch_done(struct scratch *scratch);
