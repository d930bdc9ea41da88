/* recorder/stacks/layout.h: where an ELF image keeps its code and its CFI.
 * The file is untrusted, so the ranges need not lie inside it. */
#pragma once
#include "recorder/stacks/machine.h"
#include "recorder/stacks/range.h"

#define LAYOUT_SEGMENTS_MAX 16
#define LAYOUT_STUBS_MAX 4

/* What the file lacks has the size 0. */
struct file_part {
	struct range in_file;
	uint64_t address;
};

/* A .debug_frame is not loaded, so it has the address of the code that it describes. */
struct cfi_source {
	struct file_part entries, index; /* the second is .eh_frame_hdr */
	bool is_debug_frame, compressed;
	bool open_ended; /* no section gave its size, so other data may follow the last entry */
};

struct layout {
	struct cfi_source eh_frame, debug_frame;
	struct file_part code[LAYOUT_SEGMENTS_MAX];
	struct range stubs[LAYOUT_STUBS_MAX]; /* PLT sections, by address */
	size_t code_count, stub_count;
	struct range text; /* by offset */
	bool is_go;
	uint64_t entry, lazy_plt; /* addresses, or 0 */
};

/* The start of .eh_frame_hdr as every linker writes it. Pairs of 32-bit distances from the section
 * follow: to a function, and to its entry. */
struct eh_index {
	uint8_t version, entries_encoding, count_encoding, pair_encoding;
	int32_t entries; /* from this field to .eh_frame */
	uint32_t count;
};

/* The address of .eh_frame by an index at `address`, or 0 if the index has another form. */
uint64_t eh_index_target(const struct eh_index *index, uint64_t address);

/* Returns 0, -ENOEXEC for what is no 64-bit image of `machine`, -EFBIG, or -ENOMEM. */
int layout_read(int fd, const struct machine *machine, struct layout *ret);

/* Gives false for an offset in no segment of code. */
bool layout_address_of(const struct layout *layout, uint64_t offset, uint64_t *ret);

bool layout_has_stub_at(const struct layout *layout, uint64_t address);
