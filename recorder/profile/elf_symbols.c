#include "recorder/profile/elf_symbols.h"

#include <string.h>

#include "recorder/profile/locate.h"

static void elf_release(Elf **elf)
{
	elf_end(*elf);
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

static struct debug_link read_debug_link(Elf *elf)
{
	struct debug_link link = { 0 };
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) ||
		    strcmp(elf_section_name(elf, &header), ".gnu_debuglink") != 0)
			continue;

		const Elf_Data *data = elf_getdata(section, NULL);

		if (!data || !data->d_buf || data->d_size < 8 ||
		    !memchr(data->d_buf, 0, data->d_size - 4))
			break;
		link.name = data->d_buf;
		memcpy(&link.checksum, link.name + data->d_size - 4, 4);
	}
	return link;
}

static void add_debug_file(Elf *elf, int fd, const char *path, const char *cache,
			   struct symbols *table)
{
	struct build_id id = { 0 };

	elf_build_id(fd, &id);

	AUTO_CLOSE int debug_fd = locate_debug_file(path, &id, read_debug_link(elf), cache);
	AUTO(elf_release) Elf *debug = debug_fd < 0 ? NULL : elf_begin(debug_fd, ELF_C_READ, NULL);

	if (debug)
		add_section(debug, SHT_SYMTAB, table);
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

int elf_symbols_read(struct elf_symbols *symbols, int fd, const char *path, const char *cache)
{
	elf_version(EV_CURRENT);

	/* Not mapped: a file that is cut short meanwhile would raise SIGBUS. */
	AUTO(elf_release) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);

	if (!elf || elf_kind(elf) != ELF_K_ELF)
		return -ENOEXEC;
	read_segments(elf, symbols);
	if (!add_section(elf, SHT_SYMTAB, &symbols->table))
		add_debug_file(elf, fd, path, cache, &symbols->table);
	add_section(elf, SHT_DYNSYM, &symbols->table);
	symbols_sort(&symbols->table);
	elf_add_plt_stubs(elf, &symbols->table);
	symbols_sort(&symbols->table);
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
