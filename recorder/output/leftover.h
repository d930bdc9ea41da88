/* recorder/output/leftover.h: the unfinished file that a crash leaves. Every call here blocks. */
#pragma once
#include <sys/stat.h>

#include "common/base.h"

bool leftover_is_unfinished(int fd, uint64_t size);

/* Frees the space that was reserved and never written, and keeps the times in `status`. */
void leftover_trim(const char *path, const struct stat *status);

/* Whether it is certain that not even `lrec repair` would find a record of the kernel's in it. */
bool leftover_is_empty(int fd);
