/* recorder/symbols/elf_symbols.h: the functions of an ELF image, which is untrusted.
 * Only libelf reads it, and only local files are opened: nothing here can reach debuginfod. */
#pragma once
#include <gelf.h>

#include "recorder/images/image.h"
#include "recorder/symbols/symbols.h"

#define CONTENTS_SIZE_MAX (64 * MIB)

/* Fills an empty table, by offset in the file, from the image in `fd`, which `ref` led to, and from
 * its debug file. Returns 0, -ENOEXEC, or -EFBIG for tables that are too large or lie outside the
 * file. */
int elf_symbols_read(struct symbols *table, int fd, const struct image_ref *ref);

/* The two halves of that. The first gives the debug file, or -errno if none is needed or found.
 * The second opens no file, once xz_load() has been called. */
int elf_symbols_open_debug(int fd, const struct image_ref *ref);
int elf_symbols_parse(struct symbols *table, int fd, int debug_fd);

/* Adds NAME@plt for each stub. The table's other symbols are sorted. */
void elf_add_plt_stubs(Elf *elf, struct symbols *table);

/* NULL for a section that is empty, or larger than any that holds stubs or a link could be. */
static inline const Elf_Data *elf_section_contents(Elf_Scn *section, const GElf_Shdr *header)
{
	const Elf_Data *data =
		header->sh_size <= CONTENTS_SIZE_MAX ? elf_getdata(section, NULL) : NULL;

	return data && data->d_buf ? data : NULL;
}

static inline const char *elf_section_name(Elf *elf, const GElf_Shdr *header)
{
	size_t names;

	return (elf_getshdrstrndx(elf, &names) ? NULL : elf_strptr(elf, names, header->sh_name))
		       ?: "";
}
