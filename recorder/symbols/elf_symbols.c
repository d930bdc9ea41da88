#include "recorder/symbols/elf_symbols.h"

#include <string.h>

#include "common/shortage.h"
#include "recorder/images/elf_file.h"
#include "recorder/images/go_table.h"
#include "recorder/symbols/xz.h"

#define TABLES_SIZE_MAX (2 * GIB)
#define CODE_SEGMENTS_MAX 16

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
static bool add_debug_file(int debug_fd, struct symbols *table)
{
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

/* Go's table counts the padding after a function as part of it. */
static int add_go_function(void *table, const char *name, uint64_t address, uint64_t size)
{
	struct symbols *symbols = table;

	symbols_add(symbols, (struct symbol){ address, symbol_size(size), .open_ended = true },
		    name);
	/* Any number of functions can share one long name. */
	return symbols->failed ? -ENOMEM : symbols->names.size > GO_TABLE_BYTES_MAX ? -EFBIG : 0;
}

/* A table that is damaged further on cannot be trusted before that either. */
static void add_go_table(int fd, struct symbols *table)
{
	size_t before = table->count;

	note_shortage();
	if (shortage_note(go_table_each(fd, add_go_function, table)) < 0)
		table->count = before;
}

/* Mappings give offsets in the file. A symbol outside the segments of code is dropped. */
static void move_to_offsets(Elf *elf, struct symbols *table)
{
	GElf_Phdr segments[CODE_SEGMENTS_MAX];
	size_t count = 0, kept = 0;

	for (int i = 0; count < CODE_SEGMENTS_MAX && gelf_getphdr(elf, i, &segments[count]); i++)
		count += segments[count].p_type == PT_LOAD && (segments[count].p_flags & PF_X);
	for (size_t i = 0; i < table->count; i++) {
		struct symbol symbol = table->items[i];
		const GElf_Phdr *segment = segments;

		while (segment < segments + count &&
		       symbol.start - segment->p_vaddr >= segment->p_filesz)
			segment++;
		if (segment == segments + count)
			continue;

		uint64_t inside = symbol.start - segment->p_vaddr;

		symbol.start = segment->p_offset + inside;
		symbol.size = symbol_size(MIN(symbol.size, segment->p_filesz - inside));
		table->items[kept++] = symbol;
	}
	table->count = kept;
}

int elf_symbols_parse(struct symbols *table, int fd, int debug_fd)
{
	elf_version(EV_CURRENT);
	errno = 0;

	AUTO(elf_release) Elf *elf = NULL;

	TRY(open_elf(fd, &elf));
	if (!add_section(elf, SHT_SYMTAB, table) && !add_debug_file(debug_fd, table)) {
		add_packed_image(elf, table);
		add_go_table(fd, table);
	}
	add_section(elf, SHT_DYNSYM, table);
	symbols_sort(table);
	elf_add_plt_stubs(elf, table);
	move_to_offsets(elf, table);
	symbols_sort(table);
	note_shortage();
	return 0;
}

int elf_symbols_open_debug(int fd, const struct image_ref *ref)
{
	return elf_has_section(fd, ".symtab") ? -ENOENT : image_open_debug(ref, fd, ".symtab");
}

int elf_symbols_read(struct symbols *table, int fd, const struct image_ref *ref)
{
	AUTO_CLOSE int debug_fd = elf_symbols_open_debug(fd, ref);

	return elf_symbols_parse(table, fd, debug_fd);
}
