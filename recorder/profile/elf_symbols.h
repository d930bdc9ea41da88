/* recorder/profile/elf_symbols.h: the functions of an ELF image, which is untrusted.
 * Only libelf reads it, and only local files are opened: nothing here can reach debuginfod. */
#pragma once
#include <gelf.h>

#include "recorder/images/image.h"
#include "recorder/profile/symbols.h"

#define CODE_SEGMENTS_MAX 16
#define CONTENTS_SIZE_MAX (64 * MIB)

/* A zeroed one is empty. */
struct elf_symbols {
	struct symbols table; /* by virtual address */
	struct code_segment {
		uint64_t offset, size, address;
	} segments[CODE_SEGMENTS_MAX];
	size_t segment_count;
};

/* Reads the image in `fd`, which `ref` led to, and its debug file. Returns 0, -ENOEXEC, or -EFBIG
 * for tables that are too large or lie outside the file. */
int elf_symbols_read(struct elf_symbols *symbols, int fd, const struct image_ref *ref);

/* The name at an offset in the file, or NULL. */
const char *elf_symbols_find(const struct elf_symbols *symbols, uint64_t offset, bool is_return);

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
