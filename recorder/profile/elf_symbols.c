#include "recorder/profile/elf_symbols.h"

#include <string.h>

#include "common/shortage.h"
#include "recorder/images/elf_file.h"
#include "recorder/profile/xz.h"

#define TABLES_SIZE_MAX (2 * GIB)

static void elf_release(Elf **elf)
{
	elf_end(*elf);
}

/* Where libelf or liblzma lacks memory, it leaves malloc's errno. Call this before any step that
 * may set another. */
static void note_shortage(void)
{
	shortage_note(-errno);
}

/* libelf allocates whatever the headers claim, and a sparse file can claim much at no cost. */
static int check_claims(int fd)
{
	AUTO(elf_headers_done) struct elf_headers headers = { 0 };
	uint64_t sum = 0;

	TRY(elf_read_segments(fd, &headers));
	elf_read_sections(fd, &headers);
	for (size_t i = 0; i < headers.section_count; i++) {
		const Elf64_Shdr *section = &headers.sections[i];

		if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM ||
		    section->sh_type == SHT_STRTAB || section->sh_type == SHT_RELA)
			sum += section->sh_flags & SHF_COMPRESSED
				       ? TABLES_SIZE_MAX
				       : MIN(section->sh_size, TABLES_SIZE_MAX);
	}
	/* Counts too large for the header stand in the first section's. */
	if ((headers.file.e_shoff && !headers.section_count) || headers.file.e_phnum == PN_XNUM)
		return -EFBIG;
	return sum < TABLES_SIZE_MAX ? 0 : -EFBIG;
}

/* Not mapped: a file that is cut short meanwhile would raise SIGBUS. */
static int open_elf(int fd, Elf **ret)
{
	int rc = check_claims(fd);

	*ret = rc < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
	note_shortage();
	return rc < 0 || elf_kind(*ret) == ELF_K_ELF ? rc : -ENOEXEC;
}

/* Among aliases, the one that perf shows: with a size, strong, global, the least private, long. */
static uint32_t rank_of(const GElf_Sym *symbol, const char *name)
{
	unsigned binding = GELF_ST_BIND(symbol->st_info);
	uint32_t rank =
		(symbol->st_size != 0) << 2 | (binding != STB_WEAK) << 1 | (binding == STB_GLOBAL);

	rank = rank << 8 | (255 - (uint32_t)MIN(strspn(name, "_"), 255));
	return rank << 16 | (uint32_t)MIN(strlen(name), UINT16_MAX);
}

static void add_symbol(Elf *elf, const GElf_Sym *symbol, const char *name, struct symbols *table)
{
	unsigned type = GELF_ST_TYPE(symbol->st_info);
	/* Assembly often has no type. $x and $d only mark code and data on Arm. */
	bool is_label = type == STT_NOTYPE && *name != '$' && *name != '.' &&
			GELF_ST_VISIBILITY(symbol->st_other) != STV_HIDDEN;
	GElf_Shdr section;

	if (!*name || !(type == STT_FUNC || type == STT_GNU_IFUNC || is_label) ||
	    !gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &section) ||
	    !(section.sh_flags & SHF_EXECINSTR) ||
	    symbol->st_value - section.sh_addr >= section.sh_size)
		return;

	uint64_t size = symbol->st_size ?: section.sh_addr + section.sh_size - symbol->st_value;

	symbols_add(table,
		    (struct symbol){ symbol->st_value, symbol_size(size), rank_of(symbol, name),
				     .open_ended = !symbol->st_size },
		    name);
}

/* Returns whether there is such a section. */
static bool add_section(Elf *elf, uint32_t type, struct symbols *table)
{
	GElf_Shdr header;
	GElf_Sym symbol;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type != type)
			continue;

		Elf_Data *data = elf_getdata(section, NULL);

		for (int i = 0; data && gelf_getsym(data, i, &symbol); i++)
			add_symbol(elf, &symbol,
				   elf_strptr(elf, header.sh_link, symbol.st_name) ?: "", table);
		return true;
	}
	return false;
}

/* The contents of the section of that name, or NULL. */
static const Elf_Data *find_contents(Elf *elf, const char *name)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (gelf_getshdr(section, &header) && !strcmp(elf_section_name(elf, &header), name))
			return elf_section_contents(section, &header);
	}
	return NULL;
}

/* Returns whether there is one, with symbols. */
static bool add_debug_file(int fd, const struct image_ref *ref, struct symbols *table)
{
	note_shortage();

	AUTO_CLOSE int debug_fd = image_open_debug(ref, fd, ".symtab");
	AUTO(elf_release) Elf *debug = NULL;

	return debug_fd >= 0 && open_elf(debug_fd, &debug) == 0 &&
	       add_section(debug, SHT_SYMTAB, table);
}

/* Fedora and its kin keep the functions that .dynsym lacks in a small image, packed by xz. */
static void add_packed_image(Elf *elf, struct symbols *table)
{
	const Elf_Data *data = find_contents(elf, ".gnu_debugdata");
	size_t size = 0;
	AUTO_FREE char *image = data ? xz_unpack(data->d_buf, data->d_size, &size) : NULL;
	AUTO(elf_release) Elf *packed = image ? elf_memory(image, size) : NULL;

	if (packed)
		add_section(packed, SHT_SYMTAB, table);
}

static void read_segments(Elf *elf, struct elf_symbols *symbols)
{
	GElf_Phdr header;

	for (int i = 0; symbols->segment_count < CODE_SEGMENTS_MAX && gelf_getphdr(elf, i, &header);
	     i++)
		if (header.p_type == PT_LOAD && (header.p_flags & PF_X))
			symbols->segments[symbols->segment_count++] =
				(struct code_segment){ header.p_offset, header.p_filesz,
						       header.p_vaddr };
}

int elf_symbols_read(struct elf_symbols *symbols, int fd, const struct image_ref *ref)
{
	elf_version(EV_CURRENT);
	errno = 0;

	AUTO(elf_release) Elf *elf = NULL;

	TRY(open_elf(fd, &elf));
	read_segments(elf, symbols);
	if (!add_section(elf, SHT_SYMTAB, &symbols->table) &&
	    !add_debug_file(fd, ref, &symbols->table))
		add_packed_image(elf, &symbols->table);
	add_section(elf, SHT_DYNSYM, &symbols->table);
	symbols_sort(&symbols->table);
	elf_add_plt_stubs(elf, &symbols->table);
	symbols_sort(&symbols->table);
	note_shortage();
	return 0;
}

const char *elf_symbols_find(const struct elf_symbols *symbols, uint64_t offset, bool is_return)
{
	for (size_t i = 0; i < symbols->segment_count; i++) {
		const struct code_segment *segment = &symbols->segments[i];

		if (offset - is_return - segment->offset < segment->size)
			return (is_return ? symbols_find_caller : symbols_find)(
				&symbols->table, offset - segment->offset + segment->address);
	}
	return NULL;
}
