/* recorder/images/libdw.h: libdw, loaded when it is first needed.
 * It brings three decompressors along, which every recording would otherwise pay to map. */
#pragma once
#include <elfutils/libdw.h>

#include "recorder/host/library.h"

#define LIBDW_FUNCTIONS(each)                                                           \
	each(dwarf_getcfi_elf) each(dwarf_cfi_end) each(dwarf_cfi_addrframe)            \
		each(dwarf_frame_info) each(dwarf_frame_cfa) each(dwarf_frame_register) \
			each(dwarf_next_cfi)

extern struct libdw {
	LIBDW_FUNCTIONS(LIBRARY_MEMBER)
} libdw;

/* Fills `libdw`, and starts libelf. Call it on the main thread, before any other uses them. */
int libdw_load(struct error *err);
