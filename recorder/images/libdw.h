/* recorder/images/libdw.h: libdw, loaded when it is first needed.
 * It brings three decompressors along, which every recording would otherwise pay to map. */
#pragma once
#include <elfutils/libdw.h>

#include "recorder/host/library.h"

#define LIBDW_SOURCE_FUNCTIONS(each)                                                               \
	each(dwarf_begin_elf) each(dwarf_setalt) each(dwarf_new_oom_handler) each(dwarf_errmsg)    \
		each(dwarf_get_units) each(dwarf_cu_info) each(dwarf_ranges) each(dwarf_child)     \
			each(dwarf_siblingof) each(dwarf_tag) each(dwarf_diecu) each(dwarf_attr)   \
				each(dwarf_formstring) each(dwarf_formudata)                       \
					each(dwarf_formref_die) each(dwarf_getsrclines)            \
						each(dwarf_getsrc_die) each(dwarf_linesrc)         \
							each(dwarf_lineno) each(dwarf_getsrcfiles) \
								each(dwarf_filesrc)

#define LIBDW_FUNCTIONS(each)                                                           \
	each(dwarf_getcfi_elf) each(dwarf_cfi_end) each(dwarf_cfi_addrframe)            \
		each(dwarf_frame_info) each(dwarf_frame_cfa) each(dwarf_frame_register) \
			each(dwarf_next_cfi) LIBDW_SOURCE_FUNCTIONS(each)

extern struct libdw {
	LIBDW_FUNCTIONS(LIBRARY_MEMBER)
} libdw;

/* Fills `libdw`, and starts libelf. Call it on the main thread, before any other uses them. */
int libdw_load(struct error *err);
