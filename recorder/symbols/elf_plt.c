/* Names for PLT stubs. Linkers order and size them in many ways, so each stub is decoded: it jumps
 * through a slot of the GOT, and the relocation of that slot says where to. */
#include <string.h>

#include "recorder/symbols/elf_symbols.h"

#define STUB_SIZE 16

static void add_slots(Elf *elf, Elf_Scn *section, const GElf_Shdr *header,
		      const struct symbols *table, struct symbols *slots)
{
	Elf_Scn *dynamic = elf_getscn(elf, header->sh_link);
	Elf_Data *relocations = elf_getdata(section, NULL), *entries = elf_getdata(dynamic, NULL);
	GElf_Shdr dynamic_header = { 0 };
	GElf_Rela relocation;
	GElf_Sym symbol;

	gelf_getshdr(dynamic, &dynamic_header);
	for (int i = 0; relocations && gelf_getrela(relocations, i, &relocation); i++) {
		uint64_t type = GELF_R_TYPE(relocation.r_info),
			 index = GELF_R_SYM(relocation.r_info);
		const char *name = NULL;

		if (type == R_X86_64_IRELATIVE || type == R_AARCH64_IRELATIVE)
			name = symbols_find(table, (uint64_t)relocation.r_addend);
		else if (index && entries && gelf_getsym(entries, (int)index, &symbol))
			name = elf_strptr(elf, dynamic_header.sh_link, symbol.st_name);
		if (name)
			symbols_add(slots, (struct symbol){ relocation.r_offset, 1 }, name);
	}
}

/* Each gives the slot of the stub that starts at `code`, or 0. */
typedef uint64_t decode_fn(const uint8_t *code, size_t size, uint64_t address);

static uint64_t decode_x86_64(const uint8_t *code, size_t size, uint64_t address)
{
	size_t at = memcmp(code, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4; /* endbr64 */
	int32_t distance;

	at += code[at] == 0xf2;                                        /* bnd */
	if (at + 6 > size || code[at] != 0xff || code[at + 1] != 0x25) /* jmp *distance(%rip) */
		return 0;
	memcpy(&distance, code + at + 2, sizeof(distance));
	return address + at + 6 + (uint64_t)(int64_t)distance;
}

static uint64_t decode_arm64(const uint8_t *code, size_t size, uint64_t address)
{
	uint32_t words[3] = { 0 };

	memcpy(words, code, MIN(size, sizeof(words)));

	size_t at = words[0] == 0xd503245f; /* bti c */
	uint32_t adrp = words[at], load = words[at + 1];

	if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
		return 0; /* not adrp x16, PAGE; ldr x17, [x16, OFFSET] */

	uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);

	pages = (pages ^ 0x100000) - 0x100000;
	return align_down(address + 4 * at, 4096) + (pages << 12) +
	       (uint64_t)(load >> 10 & 0xfff) * 8;
}

/* Stubs are 8, 16 or 24 bytes long, so one may start at any multiple of 8. */
static void add_stubs(const Elf_Data *data, uint64_t address, decode_fn *decode,
		      const struct symbols *slots, struct symbols *table)
{
	AUTO(buf_done) struct buf name = { 0 };

	for (size_t at = 0; data && at + 8 <= data->d_size; at += 8) {
		size_t left = data->d_size - at;
		uint64_t slot = decode((const uint8_t *)data->d_buf + at, left, address + at);
		const char *target = slot ? symbols_find(slots, slot) : NULL;

		if (!slot)
			continue;
		buf_clear(&name);
		if (target)
			buf_printf(&name, "%.*s@plt", (int)strcspn(target, "@"), target);
		symbols_add(table, (struct symbol){ address + at, (uint32_t)MIN(left, STUB_SIZE) },
			    buf_text(&name));
	}
	table->failed |= name.failed;
}

void elf_add_plt_stubs(Elf *elf, struct symbols *table)
{
	AUTO(symbols_done) struct symbols slots = { 0 };
	GElf_Ehdr file;
	GElf_Shdr header;

	if (!gelf_getehdr(elf, &file) ||
	    (file.e_machine != EM_X86_64 && file.e_machine != EM_AARCH64))
		return;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_RELA &&
		    (header.sh_flags & SHF_ALLOC))
			add_slots(elf, section, &header, table, &slots);
	symbols_sort(&slots);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name =
			gelf_getshdr(section, &header) ? elf_section_name(elf, &header) : "";

		if (!strncmp(name, ".plt", 4) || !strcmp(name, ".iplt"))
			add_stubs(elf_section_contents(section, &header), header.sh_addr,
				  file.e_machine == EM_X86_64 ? decode_x86_64 : decode_arm64,
				  &slots, table);
	}
	table->failed |= slots.failed;
}
