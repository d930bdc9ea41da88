/* common/elf_file.h: an ELF image's headers, and what identifies it. Any thread may call.
 * The files are untrusted, and libelf is not given them: it allocates for every section that a
 * header claims, up to 2^32, and the file can change between a check of ours and its own read. */
#pragma once
#include <elf.h>

#include "common/buf.h"
#include "common/format.h"

/* Those of a 32-bit file are widened. A table that cannot be read is empty, and so is one of more
 * than 65,535 sections, which no image needs. */
struct elf_headers {
	Elf64_Ehdr file;
	Elf64_Phdr *segments;
	Elf64_Shdr *sections;
	size_t segment_count, section_count;
};

/* Returns 0, or -ENOEXEC for what is not little-endian ELF. Either way `ret` is set. */
int elf_read_segments(int fd, struct elf_headers *ret);
void elf_read_sections(int fd, struct elf_headers *headers); /* after that, and once */
void elf_headers_done(struct elf_headers *headers);

/* Longer ids are cut to this size, as perf cuts them. The unused bytes are 0. */
struct build_id {
	uint8_t size;
	uint8_t bytes[BUILD_ID_SIZE_MAX];
};

struct build_id_text {
	char text[2 * BUILD_ID_SIZE_MAX + 1];
};

struct build_id_text build_id_format(const struct build_id *id);

/* These return 0, -ENOEXEC for what is not ELF, -ENODATA for an image with no id, or -errno. */
int elf_build_id(int fd, struct build_id *ret);
int elf_kernel_build_id(struct build_id *ret);                   /* of the running kernel */
int elf_module_build_id(const char *name, struct build_id *ret); /* of a loaded module */

/* A file in memory that holds this process's vDSO, or -errno. */
int elf_open_vdso(void);

/* Appends an entry of FEATURE_BUILD_ID, or with `as_record` a HEADER_BUILD_ID record. */
void build_id_add_entry(struct buf *out, const struct build_id *id, const char *path, bool kernel,
			bool as_record);
