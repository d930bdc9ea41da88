/* common/elf_file.h: what identifies an ELF image. The files are untrusted. Any thread may call. */
#pragma once
#include "common/buf.h"
#include "common/format.h"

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
int elf_kernel_build_id(struct build_id *ret); /* of the running kernel */

/* A file in memory that holds this process's vDSO, or -errno. */
int elf_open_vdso(void);

/* Appends an entry of FEATURE_BUILD_ID, or with `as_record` a HEADER_BUILD_ID record. */
void build_id_add_entry(struct buf *out, const struct build_id *id, const char *path, bool kernel,
			bool as_record);
