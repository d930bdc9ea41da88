#include "recorder/stacks/cfi.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/elf_file.h"
#include "common/hashmap.h"
#include "recorder/stacks/arm64_vdso.h"
#include "recorder/stacks/rule_make.h"

#define DEBUG_FOLDER "/usr/lib/debug/.build-id"

#define SEGMENTS_MAX 16
#define STUB_SECTIONS_MAX 4
#define NAMES_SIZE_MAX MIB

#define ENTRY_REACH 128     /* the dynamic linker's start-up code is shorter than this */
#define ARM64_PLT_HEADER 32 /* pushes 16 bytes with its first instruction */

/* What libdw and libelf allocate besides the sections. */
#define BYTES_PER_FILE (8 * KIB)
#define BYTES_PER_SECTION 320
#define BYTES_PER_LOOKUP 64
#define INDEX_FACTOR 4 /* of a section's size, when libdw has to index it itself */

struct segment {
	struct range in_file;
	uint64_t address;
};

struct cfi {
	const struct machine *machine;
	struct hashmap by_offset, distinct; /* the second owns the rules */
	size_t bytes;

	Elf *elf, *debug_elf;
	Dwarf *dwarf;
	Dwarf_CFI *eh_frame, *debug_frame;

	struct segment segments[SEGMENTS_MAX];
	size_t segment_count;

	/* Code that is known to lack CFI, by address. */
	struct range stubs[STUB_SECTIONS_MAX], plt_header, entry;
	size_t stub_count;
	struct arm64_vdso vdso;
};

struct survey {
	uint64_t eh_frame, eh_frame_hdr, debug_frame; /* sizes in memory */
	struct range text;                            /* by offset */
	bool has_eh_segment, dynamic;
};

static bool in_range(struct range range, uint64_t value)
{
	return value - range.start < range.size;
}

/* Not mapped: a file that is cut short meanwhile would raise SIGBUS. libelf allocates for every
 * section that the header claims, so the extended counts, which no image needs, are refused. */
static Elf *begin_elf(int fd, const struct machine *machine, Elf64_Ehdr *header)
{
	if (pread(fd, header, sizeof(*header), 0) != sizeof(*header) ||
	    memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
	    header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
	    header->e_machine != machine->elf_machine || header->e_phnum == PN_XNUM ||
	    (header->e_shoff && !header->e_shnum))
		return NULL;
	return elf_begin(fd, ELF_C_READ, NULL);
}

static void survey_segments(struct cfi *cfi, struct survey *survey)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(cfi->elf, i, &segment); i++) {
		survey->has_eh_segment |= segment.p_type == PT_GNU_EH_FRAME;
		survey->dynamic |= segment.p_type == PT_DYNAMIC;
		if (segment.p_type == PT_GNU_EH_FRAME)
			survey->eh_frame_hdr = MAX(survey->eh_frame_hdr, segment.p_filesz);
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
		    cfi->segment_count < SEGMENTS_MAX)
			cfi->segments[cfi->segment_count++] =
				(struct segment){ { segment.p_offset, segment.p_filesz },
						  segment.p_vaddr };
	}
}

static void note_stubs(struct cfi *cfi, const struct survey *survey, const char *name,
		       const GElf_Shdr *header)
{
	if ((strncmp(name, ".plt", 4) != 0 && strcmp(name, ".iplt") != 0) ||
	    cfi->stub_count == STUB_SECTIONS_MAX)
		return;
	cfi->stubs[cfi->stub_count++] = (struct range){ header->sh_addr, header->sh_size };
	if (cfi->machine == &machine_arm64 && survey->dynamic && !strcmp(name, ".plt"))
		cfi->plt_header = (struct range){ header->sh_addr + 4, ARM64_PLT_HEADER - 4 };
}

static uint64_t size_in_memory(Elf_Scn *section, const GElf_Shdr *header)
{
	GElf_Chdr compressed;

	if (header->sh_size <= CFI_SECTION_MAX && (header->sh_flags & SHF_COMPRESSED) &&
	    gelf_getchdr(section, &compressed))
		return MAX(compressed.ch_size, header->sh_size);
	return header->sh_size;
}

/* To reach .debug_frame, libdw reads and inflates every DWARF section. So in libelf's copy of the
 * headers, all others are made to look empty. */
static void hide_section(Elf_Scn *section, GElf_Shdr *header)
{
	header->sh_type = SHT_NOBITS;
	gelf_update_shdr(section, header);
}

/* Returns -EFBIG if the sections' names alone are too much. */
static int survey_sections(struct cfi *cfi, Elf *elf, struct survey *survey)
{
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names) != 0 || !gelf_getshdr(elf_getscn(elf, names), &header))
		return 0;
	if (header.sh_size > NAMES_SIZE_MAX || (header.sh_flags & SHF_COMPRESSED))
		return -EFBIG;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = gelf_getshdr(section, &header)
					   ? elf_strptr(elf, names, header.sh_name)
					   : NULL;

		cfi->bytes += BYTES_PER_SECTION;
		if (!name || header.sh_type == SHT_NOBITS || elf_ndxscn(section) == names)
			continue;
		if (!strcmp(name, ".eh_frame"))
			survey->eh_frame = MAX(survey->eh_frame, header.sh_size);
		else if (!strcmp(name, ".eh_frame_hdr"))
			survey->eh_frame_hdr = MAX(survey->eh_frame_hdr, header.sh_size);
		else if (!strcmp(name, ".debug_frame"))
			survey->debug_frame =
				MAX(survey->debug_frame, size_in_memory(section, &header));
		else if (!strcmp(name, ".text"))
			survey->text = (struct range){ header.sh_offset, header.sh_size };
		else if (header.sh_flags & SHF_EXECINSTR)
			note_stubs(cfi, survey, name, &header);
		if (strcmp(name, ".debug_frame") != 0 && strncmp(name, ".eh_frame", 9) != 0)
			hide_section(section, &header);
	}
	return 0;
}

static Dwarf_Frame *find_in(Dwarf_CFI *table, uint64_t address)
{
	Dwarf_Frame *row;

	return table && libdw.dwarf_cfi_addrframe(table, address, &row) == 0 ? row : NULL;
}

/* The caller frees it. */
static Dwarf_Frame *find_row(const struct cfi *cfi, uint64_t address)
{
	return find_in(cfi->eh_frame, address) ?: find_in(cfi->debug_frame, address);
}

/* With no section to go by, libdw has libelf read the whole file, and libelf then leaks what it
 * had read before. So this starts afresh. */
static int read_whole_file(struct cfi *cfi, int fd, struct survey *survey)
{
	struct stat status;
	Elf64_Ehdr header;

	if (fstat(fd, &status) < 0 || (uint64_t)status.st_size > CFI_SECTION_MAX)
		return -EFBIG;
	elf_end(cfi->elf);
	cfi->elf = begin_elf(fd, cfi->machine, &header);
	if (!cfi->elf || !elf_rawfile(cfi->elf, NULL))
		return -ENOEXEC;
	cfi->stub_count = 0;
	survey->eh_frame = (uint64_t)status.st_size;
	return survey_sections(cfi, cfi->elf, survey);
}

/* Keeps libdw from doing that of its own accord, if it finds the section broken. */
static void hide_eh_segments(Elf *elf)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_GNU_EH_FRAME)
			gelf_update_phdr(elf, i, &(GElf_Phdr){ PT_NULL });
}

static int read_eh_frame(struct cfi *cfi, int fd, struct survey *survey)
{
	if (survey->eh_frame)
		hide_eh_segments(cfi->elf);
	else if (survey->has_eh_segment)
		TRY(read_whole_file(cfi, fd, survey));
	if (survey->eh_frame > CFI_SECTION_MAX || survey->eh_frame_hdr > CFI_SECTION_MAX)
		return -EFBIG;
	if (survey->eh_frame)
		cfi->eh_frame = libdw.dwarf_getcfi_elf(cfi->elf);
	cfi->bytes +=
		survey->eh_frame_hdr + survey->eh_frame * (survey->eh_frame_hdr ? 1 : INDEX_FACTOR);
	return 0;
}

static int read_debug_frame(struct cfi *cfi, Elf *elf, uint64_t size)
{
	if (size > CFI_SECTION_MAX / INDEX_FACTOR)
		return cfi->eh_frame ? 0 : -EFBIG;
	cfi->dwarf = size ? libdw.dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
	cfi->debug_frame = cfi->dwarf ? libdw.dwarf_getcfi(cfi->dwarf) : NULL;
	cfi->bytes += size * INDEX_FACTOR;
	return 0;
}

/* Stripping moves .debug_frame into the file that a distribution's debug package installs. */
static void read_debug_file(struct cfi *cfi, int image)
{
	char path[sizeof(DEBUG_FOLDER) + sizeof(struct build_id_text) + 16];
	struct survey survey = { 0 };
	struct build_id id;
	Elf64_Ehdr header;

	if (elf_build_id(image, &id) < 0)
		return;

	struct build_id_text hex = build_id_format(&id);

	(void)snprintf(path, sizeof(path), DEBUG_FOLDER "/%.2s/%s.debug", hex.text, hex.text + 2);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	cfi->debug_elf = fd < 0 ? NULL : begin_elf(fd, cfi->machine, &header);
	if (!cfi->debug_elf)
		return;
	if (survey_sections(cfi, cfi->debug_elf, &survey) == 0)
		read_debug_frame(cfi, cfi->debug_elf, survey.debug_frame);
	elf_cntl(cfi->debug_elf, ELF_C_FDDONE);
}

static int read_image(struct cfi *cfi, int fd, bool is_vdso)
{
	struct survey survey = { 0 };
	Elf64_Ehdr header;

	cfi->elf = begin_elf(fd, cfi->machine, &header);
	if (!cfi->elf)
		return -ENOEXEC;
	survey_segments(cfi, &survey);
	TRY(survey_sections(cfi, cfi->elf, &survey));
	TRY(read_eh_frame(cfi, fd, &survey));
	if (survey.debug_frame)
		TRY(read_debug_frame(cfi, cfi->elf, survey.debug_frame));
	else
		read_debug_file(cfi, fd);
	elf_cntl(cfi->elf, ELF_C_FDDONE);
	if (is_vdso && cfi->machine == &machine_arm64)
		cfi->vdso = arm64_vdso_read(fd, survey.text);

	/* A table without an index is read up to what is looked for. This has it read now. */
	free(find_row(cfi, UINT64_MAX));

	AUTO_FREE Dwarf_Frame *at_entry = find_row(cfi, header.e_entry);

	if (!at_entry && header.e_entry)
		cfi->entry = (struct range){ header.e_entry, ENTRY_REACH };
	return 0;
}

int cfi_open(int fd, const struct machine *machine, bool is_vdso, struct cfi **ret)
{
	struct cfi *cfi = malloc(sizeof(*cfi));

	if (!cfi)
		return -ENOMEM;
	*cfi = (struct cfi){ machine, .bytes = BYTES_PER_FILE };

	int rc = read_image(cfi, fd, is_vdso);

	if (rc < 0) {
		cfi_free(cfi);
		return rc;
	}
	*ret = cfi;
	return 0;
}

void cfi_free(struct cfi *cfi)
{
	if (!cfi)
		return;
	hashmap_for_each(slot, &cfi->distinct)
		free(slot->value);
	hashmap_done(&cfi->distinct);
	hashmap_done(&cfi->by_offset);
	if (cfi->eh_frame)
		libdw.dwarf_cfi_end(cfi->eh_frame);
	if (cfi->dwarf)
		libdw.dwarf_end(cfi->dwarf);
	elf_end(cfi->debug_elf);
	elf_end(cfi->elf);
	free(cfi);
}

static void make_rule_at(const struct cfi *cfi, uint64_t address, union rule_room *ret)
{
	AUTO_FREE Dwarf_Frame *row = find_row(cfi, address);

	if (row) {
		rule_from_row(cfi->machine, row, ret);
		return;
	}
	ret->rule = (struct rule){ in_range(cfi->entry, address) ? RULE_ENTRY : RULE_ABSENT };
	if (in_range(cfi->vdso.frameless, address))
		rule_for_stub(cfi->machine, 0, ret);
	/* Only some linkers describe their PLT. Where x86-64's has pushed a word, that word is no
	 * address of code, so the walk ends rather than goes wrong. */
	for (size_t i = 0; i < cfi->stub_count; i++)
		if (in_range(cfi->stubs[i], address))
			rule_for_stub(cfi->machine, in_range(cfi->plt_header, address) ? 16 : 0,
				      ret);
}

static void make_rule(const struct cfi *cfi, uint64_t offset, union rule_room *ret)
{
	if (in_range(cfi->vdso.signal_return, offset)) {
		rule_for_arm64_signal(ret);
		return;
	}
	for (const struct segment *segment = cfi->segments;
	     segment < cfi->segments + cfi->segment_count; segment++) {
		if (in_range(segment->in_file, offset)) {
			make_rule_at(cfi, offset - segment->in_file.start + segment->address, ret);
			return;
		}
	}
	ret->rule = (struct rule){ RULE_ABSENT };
}

/* A large program has a few hundred different rules, which so stay in the CPU's cache. */
static struct rule *intern(struct cfi *cfi, const struct rule *rule)
{
	size_t size = rule_size(rule);
	uint64_t key = hash_bytes(rule, size);

	for (struct rule *known; (known = hashmap_get(&cfi->distinct, key)); key++)
		if (rule_size(known) == size && !memcmp(known, rule, size))
			return known;

	AUTO_FREE struct rule *copy = malloc(size);

	if (!copy || hashmap_put(&cfi->distinct, key, copy) < 0)
		return NULL;
	memcpy(copy, rule, size);
	cfi->bytes += size;
	return TAKE(copy);
}

static __attribute__((noinline)) const struct rule *add_rule(struct cfi *cfi, uint64_t offset)
{
	union rule_room room;

	make_rule(cfi, offset, &room);
	cfi->bytes += BYTES_PER_LOOKUP;

	struct rule *rule = intern(cfi, &room.rule);

	return rule && hashmap_put(&cfi->by_offset, offset, rule) == 0 ? rule : NULL;
}

const struct rule *cfi_rule(struct cfi *cfi, uint64_t offset)
{
	return hashmap_get(&cfi->by_offset, offset) ?: add_rule(cfi, offset);
}

size_t cfi_bytes(const struct cfi *cfi)
{
	return cfi->bytes +
	       (cfi->by_offset.capacity + cfi->distinct.capacity) * sizeof(struct hashmap_slot);
}
