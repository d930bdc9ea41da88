/* recorder/host/path.h: finding programs on PATH. */
#pragma once
#include <limits.h>

#include "common/base.h"

const char *path_folders(void);

/* Advances *folders past the next one that has the program, whose path it puts in `ret`. */
bool path_next_program(const char **folders, const char *name, char ret[static PATH_MAX]);

bool path_has_program(const char *name);
