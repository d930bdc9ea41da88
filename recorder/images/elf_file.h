/* recorder/images/elf_file.h: an ELF image's headers, and what identifies it. Any thread may call.
 * This is not left to libelf, because a recorder that runs as root reads whatever any user maps.
 * elf_begin() allocates for every section that a header claims: a sparse file of one page that
 * claims 2^22 costs it 870 MB. The file can also change between a check of ours and its own read.
 * So libelf sees only copies in memory, and the files whose symbols `lrec profile` is asked for. */
#pragma once
#include <elf.h>
#include <limits.h>

#include "common/image_id.h"

/* Those of a 32-bit file are widened. A table that cannot be read is empty, and so is one of more
 * than 65,535 sections, which no image needs. */
struct elf_headers {
	Elf64_Ehdr file;
	Elf64_Phdr *segments;
	Elf64_Shdr *sections;
	char *names;
	size_t segment_count, section_count, names_size;
};

/* Returns 0, or -ENOEXEC for what is not little-endian ELF. Either way `ret` is set. */
int elf_read_segments(int fd, struct elf_headers *ret);

/* After that, and once. Returns 0, or -EFBIG or -ENOMEM if the sections are left without names. */
int elf_read_sections(int fd, struct elf_headers *headers);
void elf_headers_done(struct elf_headers *headers);

/* "" if it cannot be read. */
const char *elf_name_of(const struct elf_headers *headers, const Elf64_Shdr *section);

bool elf_has_section(int fd, const char *name); /* with contents */
bool elf_is_debug_only(int fd);                 /* as from objcopy --only-keep-debug */

struct elf_debug_link {
	char name[NAME_MAX + 1]; /* or empty */
	uint32_t crc;
};

struct elf_debug_link elf_debug_link(int fd);

/* The file that dwz has moved the DWARF of several files to. */
struct elf_supplement {
	char path[PATH_MAX]; /* or empty */
	struct build_id id;
};

/* What a debug file says of that. For DWARF 5's kind, the supplement says the id of itself too. */
struct elf_supplement elf_supplement(int fd);

/* These return 0, -ENOEXEC for what is not ELF, -ENODATA for an image with no id, or -errno. */
int elf_build_id(int fd, struct build_id *ret);
int elf_kernel_build_id(struct build_id *ret);                   /* of the running kernel */
int elf_module_build_id(const char *name, struct build_id *ret); /* of a loaded module */

/* A file in memory that holds this process's vDSO, or -errno. */
int elf_open_vdso(void);
