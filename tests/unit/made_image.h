/* tests/unit/made_image.h: an ELF image of either machine, around CFI that a test spells out.
 * The fuzzer uses it too, so it is all here. */
#pragma once
#include <dwarf.h>
#include <elf.h>
#include <string.h>
#include <sys/mman.h>

#include "common/file.h"
#include "recorder/images/libdw.h"
#include "recorder/stacks/cfi.h"

/* Addresses, which are offsets too. Function N is at MADE_TEXT + N * MADE_FUNCTION_SIZE. */
#define MADE_PLT 0x800
#define MADE_PLT_SIZE 0x100
#define MADE_TEXT 0x1000
#define MADE_FUNCTION_SIZE 0x100
#define MADE_ENTRY 0x3000 /* from here on there is no CFI */
#define MADE_VDSO 0x3e00  /* a leaf, a function with a frame, and the signal trampoline of arm64 */
#define MADE_SIGNAL_RETURN (MADE_VDSO + 16)
#define MADE_END 0x4000

struct made_function {
	const void *program; /* DW_CFA_ instructions; an advance counts bytes */
	size_t size;
	bool signal;
};

#define MADE_FUNCTION(...) \
	((struct made_function){ (uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }) })

static inline void made_end_entry(struct buf *out, size_t start)
{
	buf_add_zeros(out, align_up(out->size, 8) - out->size);
	*(uint32_t *)(out->data + start) = (uint32_t)(out->size - start - 4);
}

/* A CIE with the state at a function's entry, as compilers write it, and then the FDE. */
static inline void made_add_function(struct buf *out, const struct machine *machine,
				     const struct made_function *function, uint64_t address)
{
	bool x86 = machine == &machine_x86_64;
	const char *augmentation = function->signal ? "zS" : "z";
	const uint8_t start[] = { 1,
				  0x78 /* -8 */,
				  x86 ? machine->pc : machine->link,
				  0,
				  DW_CFA_def_cfa,
				  machine->sp,
				  x86 ? 8 : 0,
				  x86 ? DW_CFA_offset | 16 : DW_CFA_nop,
				  x86 };
	size_t cie = out->size;

	buf_add_zeros(out, 8);
	buf_add(out, "\1", 1);
	buf_add(out, augmentation, strlen(augmentation) + 1);
	buf_add(out, start, sizeof(start));
	made_end_entry(out, cie);

	size_t fde = out->size;

	buf_add_u32(out, 0);
	buf_add_u32(out, (uint32_t)(out->size - cie));
	buf_add_u64(out, address);
	buf_add_u64(out, MADE_FUNCTION_SIZE);
	buf_add_zeros(out, 1);
	buf_add(out, function->program, function->size);
	made_end_entry(out, fde);
}

static inline void made_image(struct buf *out, const struct machine *machine,
			      const struct made_function *functions, size_t count)
{
	static const char names[32] = "\0.eh_frame\0.plt\0.shstrtab\0.text";
	static const uint32_t vdso[] = { 0xd503233f, 0xd65f03c0, 0xa9bf7bfd,
					 0xd503201f, 0xd2801168, 0xd4000001 };
	const Elf64_Phdr segments[] = { { PT_LOAD, PF_R | PF_X, .p_filesz = MADE_END },
					{ PT_DYNAMIC } };

	buf_add_zeros(out, MADE_END);
	for (size_t i = 0; i < count; i++)
		made_add_function(out, machine, &functions[i], MADE_TEXT + i * MADE_FUNCTION_SIZE);
	buf_add_u64(out, 0);

	const Elf64_Shdr sections[] = {
		{ 0 },
		{ 1, SHT_PROGBITS, SHF_ALLOC, MADE_END, MADE_END, out->size - MADE_END },
		{ 11, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, MADE_PLT, MADE_PLT, MADE_PLT_SIZE },
		{ 26, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, MADE_VDSO, MADE_VDSO, sizeof(vdso) },
		{ 16, SHT_STRTAB, 0, 0, out->size, sizeof(names) },
	};
	const Elf64_Ehdr header = { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
				      EV_CURRENT },
				    ET_DYN,
				    machine->elf_machine,
				    EV_CURRENT,
				    MADE_ENTRY,
				    sizeof(header),
				    out->size + sizeof(names),
				    0,
				    sizeof(header),
				    sizeof(*segments),
				    ARRAY_SIZE(segments),
				    sizeof(*sections),
				    ARRAY_SIZE(sections),
				    4 };

	buf_add(out, names, sizeof(names));
	buf_add(out, sections, sizeof(sections));
	memcpy(out->data, &header, sizeof(header));
	memcpy(out->data + sizeof(header), segments, sizeof(segments));
	memcpy(out->data + MADE_VDSO, vdso, sizeof(vdso));
}

/* Returns as cfi_open() does. */
static inline int made_image_open(const struct buf *image, const struct machine *machine,
				  struct cfi **ret)
{
	AUTO_CLOSE int fd = memfd_create("image", 0);
	struct error err;

	if (libdw_load(&err) < 0 || file_write_at(fd, image->data, image->size, 0) < 0)
		abort();
	return cfi_open(fd, machine, true, ret);
}
