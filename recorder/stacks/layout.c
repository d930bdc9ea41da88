#include "recorder/stacks/layout.h"

#include <dwarf.h>
#include <string.h>

#include "common/file.h"
#include "recorder/images/elf_file.h"

uint64_t eh_index_target(const struct eh_index *index, uint64_t address)
{
	if (index->version != 1 || index->entries_encoding != (DW_EH_PE_pcrel | DW_EH_PE_sdata4))
		return 0;
	return address + offsetof(struct eh_index, entries) + (uint64_t)(int64_t)index->entries;
}

static struct file_part segment_part(const Elf64_Phdr *segment)
{
	return (struct file_part){ { segment->p_offset, segment->p_filesz }, segment->p_vaddr };
}

/* Returns whether the image is linked dynamically. */
static bool note_segments(struct layout *layout, const struct elf_headers *elf)
{
	bool dynamic = false;

	for (size_t i = 0; i < elf->segment_count; i++) {
		const Elf64_Phdr *segment = &elf->segments[i];

		dynamic |= segment->p_type == PT_DYNAMIC;
		if (segment->p_type == PT_GNU_EH_FRAME)
			layout->eh_frame.index = segment_part(segment);
		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
		    layout->code_count < LAYOUT_SEGMENTS_MAX)
			layout->code[layout->code_count++] = segment_part(segment);
	}
	return dynamic;
}

static void note_section(struct layout *layout, const char *name, const Elf64_Shdr *section)
{
	struct range in_file = { section->sh_offset, section->sh_size };
	bool is_stubs = (section->sh_flags & SHF_EXECINSTR) &&
			(!strncmp(name, ".plt", 4) || !strcmp(name, ".iplt"));

	if (!strcmp(name, ".eh_frame"))
		layout->eh_frame.entries = (struct file_part){ in_file, section->sh_addr };
	else if (!strcmp(name, ".debug_frame"))
		layout->debug_frame = (struct cfi_source){
			{ in_file },
			.is_debug_frame = true,
			.compressed = section->sh_flags & SHF_COMPRESSED,
		};
	else if (!strcmp(name, ".text"))
		layout->text = in_file;
	else if (!strcmp(name, ".go.buildinfo") || !strcmp(name, ".gopclntab"))
		layout->is_go = true;
	else if (is_stubs && layout->stub_count < LAYOUT_STUBS_MAX)
		layout->stubs[layout->stub_count++] =
			(struct range){ section->sh_addr, in_file.size };
	if (!strcmp(name, ".plt"))
		layout->lazy_plt = section->sh_addr;
}

/* Without section headers, the index tells where .eh_frame starts, and its segment bounds it. */
static void find_eh_frame(struct cfi_source *source, int fd, const struct elf_headers *elf)
{
	struct eh_index index;

	if (source->index.in_file.size < offsetof(struct eh_index, count) ||
	    file_read_at(fd, &index, sizeof(index), source->index.in_file.start) < 0)
		return;

	uint64_t address = eh_index_target(&index, source->index.address);

	for (size_t i = 0; address && i < elf->segment_count; i++) {
		const Elf64_Phdr *segment = &elf->segments[i];
		uint64_t before = address - segment->p_vaddr;

		if (segment->p_type != PT_LOAD || before >= segment->p_filesz)
			continue;
		source->entries = (struct file_part){
			{ segment->p_offset + before, segment->p_filesz - before }, address
		};
		source->open_ended = true;
	}
}

int layout_read(int fd, const struct machine *machine, struct layout *ret)
{
	AUTO(elf_headers_done) struct elf_headers elf;

	TRY(elf_read_segments(fd, &elf));
	if (elf.file.e_ident[EI_CLASS] != ELFCLASS64 || elf.file.e_machine != machine->elf_machine)
		return -ENOEXEC;
	*ret = (struct layout){ .entry = elf.file.e_entry };

	bool dynamic = note_segments(ret, &elf);

	TRY(elf_read_sections(fd, &elf));
	for (size_t i = 0; i < elf.section_count; i++)
		if (elf.sections[i].sh_type != SHT_NOBITS)
			note_section(ret, elf_name_of(&elf, &elf.sections[i]), &elf.sections[i]);
	ret->debug_frame.entries.address = ret->code[0].address;
	if (!dynamic)
		ret->lazy_plt = 0;
	if (!ret->eh_frame.entries.in_file.size)
		find_eh_frame(&ret->eh_frame, fd, &elf);
	return 0;
}

bool layout_address_of(const struct layout *layout, uint64_t offset, uint64_t *ret)
{
	for (const struct file_part *code = layout->code; code < layout->code + layout->code_count;
	     code++) {
		if (in_range(code->in_file, offset)) {
			*ret = offset - code->in_file.start + code->address;
			return true;
		}
	}
	return false;
}

bool layout_has_stub_at(const struct layout *layout, uint64_t address)
{
	for (size_t i = 0; i < layout->stub_count; i++)
		if (in_range(layout->stubs[i], address))
			return true;
	return false;
}
