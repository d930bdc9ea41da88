#include "recorder/images/elf_file.h"

#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "common/file.h"
#include "common/shortage.h"

#define NOTES_SIZE_MAX (64 * KIB)
#define NOTE_AREAS_MAX 32
#define NAMES_SIZE_MAX MIB

static bool is_narrow(const Elf64_Ehdr *header)
{
	return header->e_ident[EI_CLASS] == ELFCLASS32;
}

static void widen_header(Elf64_Ehdr *header)
{
	Elf32_Ehdr narrow;

	memcpy(&narrow, header, sizeof(narrow));
	header->e_entry = narrow.e_entry;
	header->e_phoff = narrow.e_phoff;
	header->e_shoff = narrow.e_shoff;
	header->e_phnum = narrow.e_phnum;
	header->e_shnum = narrow.e_shnum;
	header->e_shstrndx = narrow.e_shstrndx;
}

/* Gives room for `count` wide entries, with the file's at its start, or NULL. */
static void *read_table(int fd, uint64_t offset, size_t count, size_t size, size_t wide_size)
{
	AUTO_FREE void *table = offset && count ? calloc(count, wide_size) : NULL;

	if (offset && count && !table)
		shortage_note(-ENOMEM);
	return table && file_read_at(fd, table, count * size, offset) == 0 ? TAKE(table) : NULL;
}

int elf_read_segments(int fd, struct elf_headers *ret)
{
	Elf64_Ehdr *file = &ret->file;

	*ret = (struct elf_headers){ 0 };
	if (file_read_at(fd, file, sizeof(*file), 0) < 0 ||
	    memcmp(file->e_ident, ELFMAG, SELFMAG) != 0 || file->e_ident[EI_DATA] != ELFDATA2LSB ||
	    (file->e_ident[EI_CLASS] != ELFCLASS64 && !is_narrow(file)))
		return -ENOEXEC;
	if (is_narrow(file))
		widen_header(file);
	ret->segments = read_table(fd, file->e_phoff, file->e_phnum,
				   is_narrow(file) ? sizeof(Elf32_Phdr) : sizeof(Elf64_Phdr),
				   sizeof(Elf64_Phdr));
	ret->segment_count = ret->segments ? file->e_phnum : 0;
	for (size_t i = ret->segment_count; is_narrow(file) && i--;) {
		Elf32_Phdr from = ((const Elf32_Phdr *)ret->segments)[i];

		ret->segments[i] =
			(Elf64_Phdr){ from.p_type,  from.p_flags,  from.p_offset, from.p_vaddr,
				      from.p_paddr, from.p_filesz, from.p_memsz,  from.p_align };
	}
	return 0;
}

static void read_section_table(int fd, struct elf_headers *headers)
{
	const Elf64_Ehdr *file = &headers->file;

	headers->sections = read_table(fd, file->e_shoff, file->e_shnum,
				       is_narrow(file) ? sizeof(Elf32_Shdr) : sizeof(Elf64_Shdr),
				       sizeof(Elf64_Shdr));
	headers->section_count = headers->sections ? file->e_shnum : 0;
	for (size_t i = headers->section_count; is_narrow(file) && i--;) {
		Elf32_Shdr from = ((const Elf32_Shdr *)headers->sections)[i];

		headers->sections[i] =
			(Elf64_Shdr){ from.sh_name,   from.sh_type,   from.sh_flags,
				      from.sh_addr,   from.sh_offset, from.sh_size,
				      from.sh_link,   from.sh_info,   from.sh_addralign,
				      from.sh_entsize };
	}
}

int elf_read_sections(int fd, struct elf_headers *headers)
{
	read_section_table(fd, headers);
	if (headers->file.e_shstrndx >= headers->section_count)
		return 0;

	const Elf64_Shdr *table = &headers->sections[headers->file.e_shstrndx];

	if (table->sh_size > NAMES_SIZE_MAX)
		return -EFBIG;
	headers->names = calloc(1, table->sh_size + 1);
	if (!headers->names)
		return shortage_note(-ENOMEM);
	if (file_read_at(fd, headers->names, table->sh_size, table->sh_offset) == 0)
		headers->names_size = table->sh_size;
	return 0;
}

const char *elf_name_of(const struct elf_headers *headers, const Elf64_Shdr *section)
{
	return section->sh_name < headers->names_size ? headers->names + section->sh_name : "";
}

void elf_headers_done(struct elf_headers *headers)
{
	free(headers->segments);
	free(headers->sections);
	free(headers->names);
}

/* The header of the section of that name, or one of the type SHT_NULL. */
static Elf64_Shdr find_section(int fd, const char *name)
{
	AUTO(elf_headers_done) struct elf_headers elf;

	if (elf_read_segments(fd, &elf) == 0)
		elf_read_sections(fd, &elf);
	for (size_t i = 0; i < elf.section_count; i++)
		if (!strcmp(elf_name_of(&elf, &elf.sections[i]), name))
			return elf.sections[i];
	return (Elf64_Shdr){ 0 };
}

bool elf_has_section(int fd, const char *name)
{
	Elf64_Shdr section = find_section(fd, name);

	return section.sh_size && section.sh_type != SHT_NOBITS;
}

bool elf_is_debug_only(int fd)
{
	return find_section(fd, ".text").sh_type == SHT_NOBITS;
}

/* The section holds a name, padding and the CRC. */
struct elf_debug_link elf_debug_link(int fd)
{
	Elf64_Shdr section = find_section(fd, ".gnu_debuglink");
	struct elf_debug_link link = { 0 };
	uint64_t size = section.sh_size - sizeof(link.crc);

	if (size > sizeof(link.name) || file_read_at(fd, link.name, size, section.sh_offset) < 0 ||
	    file_read_at(fd, &link.crc, sizeof(link.crc), section.sh_offset + size) < 0 ||
	    !memchr(link.name, 0, size) || strchr(link.name, '/'))
		link.name[0] = '\0';
	return link;
}

/* Both sections hold a path and an id. DWARF 5's has a version and a flag before them, and the
 * id's size between. */
struct elf_supplement elf_supplement(int fd)
{
	Elf64_Shdr gnu = find_section(fd, ".gnu_debugaltlink");
	Elf64_Shdr section = gnu.sh_size ? gnu : find_section(fd, ".debug_sup");
	size_t skipped = gnu.sh_size ? 0 : 3, size = section.sh_size - skipped;
	struct elf_supplement link = { 0 };

	if (size >= sizeof(link.path) ||
	    file_read_at(fd, link.path, size, section.sh_offset + skipped) < 0)
		return (struct elf_supplement){ 0 };

	size_t id = MIN(strlen(link.path) + 1 + !gnu.sh_size, size);

	link.id = build_id_make(link.path + id, size - id);
	return link;
}

static bool find_in_notes(const uint8_t *notes, size_t size, size_t alignment, struct build_id *ret)
{
	for (size_t at = 0; at + sizeof(Elf32_Nhdr) <= size;) {
		Elf32_Nhdr note;

		memcpy(&note, notes + at, sizeof(note));

		size_t name = at + sizeof(note), body = align_up(name + note.n_namesz, alignment);

		if (body + note.n_descsz > size)
			break;
		if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz && note.n_namesz == 4 &&
		    !memcmp(notes + name, "GNU", 4)) {
			*ret = build_id_make(notes + body, note.n_descsz);
			return true;
		}
		at = align_up(body + note.n_descsz, alignment);
	}
	return false;
}

static bool find_at(int fd, uint64_t offset, uint64_t size, uint64_t alignment,
		    struct build_id *ret)
{
	size = MIN(size, NOTES_SIZE_MAX);

	AUTO_FREE uint8_t *notes = size ? malloc(size) : NULL;

	if (size && !notes)
		shortage_note(-ENOMEM);
	return notes && file_read_at(fd, notes, size, offset) == 0 &&
	       find_in_notes(notes, size, alignment == 8 ? 8 : 4, ret);
}

int elf_build_id(int fd, struct build_id *ret)
{
	AUTO(elf_headers_done) struct elf_headers elf;
	size_t tried = 0;

	/* Segments come first: they lie in the first page, which is in memory already. */
	TRY(elf_read_segments(fd, &elf));
	for (size_t i = 0; i < elf.segment_count; i++) {
		const Elf64_Phdr *segment = &elf.segments[i];

		if (segment->p_type == PT_NOTE && tried++ < NOTE_AREAS_MAX &&
		    find_at(fd, segment->p_offset, segment->p_filesz, segment->p_align, ret))
			return 0;
	}
	read_section_table(fd, &elf);
	for (size_t i = 0; i < elf.section_count; i++) {
		const Elf64_Shdr *section = &elf.sections[i];

		if (section->sh_type == SHT_NOTE && tried++ < NOTE_AREAS_MAX &&
		    find_at(fd, section->sh_offset, section->sh_size, section->sh_addralign, ret))
			return 0;
	}
	return -ENODATA;
}

int elf_kernel_build_id(struct build_id *ret)
{
	AUTO(buf_done) struct buf notes = { 0 };

	TRY(file_read(&notes, "/sys/kernel/notes"));
	return find_in_notes(notes.data, notes.size, 4, ret) ? 0 : -ENODATA;
}

int elf_module_build_id(const char *name, struct build_id *ret)
{
	AUTO(buf_done) struct buf notes = { 0 };

	TRY(file_read(&notes, "/sys/module/%s/notes/.note.gnu.build-id", name));
	return find_in_notes(notes.data, notes.size, 4, ret) ? 0 : -ENODATA;
}

int elf_open_vdso(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes it as a number */
	const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);

	if (!header)
		return -ENOENT;

	AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);

	if (fd < 0)
		return -errno;
	/* The kernel maps the whole file, and the section headers end it. */
	TRY(file_write_at(fd, header,
			  header->e_shoff + (size_t)header->e_shnum * header->e_shentsize, 0));
	return fd_take(&fd);
}
