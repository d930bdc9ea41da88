/* recorder/symbols/xz.h: unpacking by liblzma, which is loaded only if a file needs it. */
#pragma once
#include "common/base.h"

#define XZ_UNPACKED_MAX (128 * MIB)

/* For a process that will not be able to open the library later. Returns whether it is there. */
bool xz_load(void);

/* Gives the malloc'd contents of one stream, or NULL if it is damaged, holds more than
 * XZ_UNPACKED_MAX, or there is no liblzma. */
void *xz_unpack(const void *data, size_t size, size_t *ret_size);
