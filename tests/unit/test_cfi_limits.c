/* What a hostile ELF file can cost. Each case would take libdw or libelf gigabytes or hours. */
#include <sys/resource.h>

#include "made_image.h"
#include "recorder/images/elf_file.h"
#include "recorder/stacks/cfi_table.h"
#include "recorder/stacks/fde.h"
#include "unit.h"

#define HUGE_REGISTER 0xf0, 0xff, 0xff, 0x3f /* nearly the largest that libdw takes */
#define FUNCTION(number) (MADE_TEXT + (number)*MADE_FUNCTION_SIZE)
#define PEAK_MAX (256 * MIB)

/* Where made_image() puts things: its first CIE, that one's instructions, and the FDE. */
#define CIE MADE_END
#define CIE_PROGRAM (CIE + 15)
#define FDE (CIE + 24)
#define FDE_PROGRAM (FDE + 25)

static struct buf image;
static struct cfi *cfi;

static int tear_down(void **state UNUSED)
{
	struct rusage usage;

	cfi_free(TAKE(cfi));
	buf_done(&image);
	image = (struct buf){ 0 };
	getrusage(RUSAGE_SELF, &usage);
	return (uint64_t)usage.ru_maxrss * KIB < PEAK_MAX ? 0 : -1;
}

/* Function 1 is always sound. */
static void make(struct made_function first)
{
	buf_clear(&image);
	made_image(&image, &machine_x86_64,
		   (struct made_function[]){ first, MADE_FUNCTION(DW_CFA_nop) }, 2);
}

static void make_repeated(struct made_function part, size_t times)
{
	AUTO(buf_done) struct buf program = { 0 };

	while (times--)
		buf_add(&program, part.program, part.size);
	make((struct made_function){ program.data, program.size });
}

static int open_image(void)
{
	cfi_free(TAKE(cfi));
	return made_image_open(&image, &machine_x86_64, &cfi);
}

static void expect(enum rule_kind kind)
{
	assert_int_equal(open_image(), 0);
	assert_int_equal(cfi_rule(cfi, FUNCTION(0))->kind, kind);
	assert_int_equal(cfi_rule(cfi, FUNCTION(1))->kind, RULE_CALL);
}

static Elf64_Ehdr *header(void)
{
	return (Elf64_Ehdr *)image.data;
}

static Elf64_Shdr *section(size_t index)
{
	return (Elf64_Shdr *)(image.data + header()->e_shoff) + index;
}

static void put(size_t offset, struct made_function bytes)
{
	memcpy(image.data + offset, bytes.program, bytes.size);
}

UNIT(a_huge_register_number_costs_only_its_function)
{
	static const uint8_t codes[] = { DW_CFA_offset_extended,
					 DW_CFA_restore_extended,
					 DW_CFA_undefined,
					 DW_CFA_same_value,
					 DW_CFA_register,
					 DW_CFA_expression,
					 DW_CFA_offset_extended_sf,
					 DW_CFA_val_offset,
					 DW_CFA_val_offset_sf,
					 DW_CFA_val_expression,
					 DW_CFA_GNU_negative_offset_extended };

	for (size_t i = 0; i < ARRAY_SIZE(codes); i++) {
		make(MADE_FUNCTION(codes[i], HUGE_REGISTER, 0, DW_CFA_remember_state));
		expect(RULE_UNUSABLE);
		make(MADE_FUNCTION(codes[i], 0xff, 0x01, 0, DW_CFA_remember_state));
		expect(RULE_CALL);
	}
	make(MADE_FUNCTION(DW_CFA_nop));
	put(CIE_PROGRAM, MADE_FUNCTION(DW_CFA_undefined, HUGE_REGISTER));
	expect(RULE_UNUSABLE);
}

UNIT(an_operand_is_not_taken_for_an_instruction)
{
	make(MADE_FUNCTION(DW_CFA_GNU_args_size, DW_CFA_undefined, 0xc3, 0xc3, 0xc3, 0x41,
			   DW_CFA_advance_loc4, DW_CFA_undefined, 0xf0, 0xff, 0x3f, DW_CFA_set_loc,
			   1, 1, 1, DW_CFA_undefined, HUGE_REGISTER, DW_CFA_expression, 3, 5,
			   DW_CFA_undefined, HUGE_REGISTER));
	expect(RULE_CALL);
}

UNIT(states_expressions_and_programs_are_limited)
{
	make_repeated(MADE_FUNCTION(DW_CFA_remember_state), CFI_REMEMBERED_MAX);
	expect(RULE_CALL);
	make_repeated(MADE_FUNCTION(DW_CFA_remember_state), CFI_REMEMBERED_MAX + 1);
	expect(RULE_UNUSABLE);
	make_repeated(MADE_FUNCTION(DW_CFA_remember_state, DW_CFA_restore_state), CFI_WORK_MAX / 8);
	expect(RULE_UNUSABLE);
	make_repeated(MADE_FUNCTION(DW_CFA_nop), CFI_WORK_MAX + 1);
	expect(RULE_UNUSABLE);
	make_repeated(MADE_FUNCTION(DW_CFA_nop), KIB);
	put(FDE_PROGRAM, MADE_FUNCTION(DW_CFA_expression, 2, 0x81, 0x04));
	expect(RULE_UNUSABLE);
	make_repeated(MADE_FUNCTION(DW_CFA_expression, 3, 0), CFI_BYTES_MAX / 256);
	expect(RULE_CALL);
}

UNIT(the_look_ups_in_costly_functions_share_a_budget)
{
	size_t size = CFI_WORK_MAX - KIB, answered = 0;

	make_repeated(MADE_FUNCTION(DW_CFA_advance_loc4, 0, 0, 1, 0), size / 5);
	memcpy(image.data + FDE + 8, (uint64_t[]){ FUNCTION(2), KIB }, 16);
	assert_int_equal(open_image(), 0);
	for (uint64_t offset = 0; offset < KIB; offset++)
		answered += cfi_rule(cfi, FUNCTION(2) + offset)->kind == RULE_CALL;
	assert_int_equal(answered, CFI_TABLE_WORK_MAX / size);
	assert_int_equal(cfi_rule(cfi, FUNCTION(1))->kind, RULE_CALL);
}

static int32_t last_fde(void)
{
	return (int32_t)(CIE + section(1)->sh_size) - 8 - 32;
}

/* It takes the place of the PT_DYNAMIC segment. `fde` is for function 0. */
static void add_index(int32_t fde)
{
	const int32_t at = MADE_PLT + MADE_PLT_SIZE;
	const int32_t index[] = { 0x3b031b01,       CIE - at - 4,   2, FUNCTION(0) - at, fde - at,
				  FUNCTION(1) - at, last_fde() - at };

	memcpy(image.data + at, index, sizeof(index));
	((Elf64_Phdr *)(header() + 1))[1] =
		(Elf64_Phdr){ PT_GNU_EH_FRAME, PF_R, at, at, at, sizeof(index) };
}

UNIT(an_entry_that_only_the_index_leads_to_is_measured_too)
{
	const int32_t hidden = FDE_PROGRAM + 3;
	const uint32_t fde[] = { 28, hidden + 4 - CIE, FUNCTION(0), 0, MADE_FUNCTION_SIZE, 0 };

	make_repeated(MADE_FUNCTION(DW_CFA_nop), 64);
	put(FDE_PROGRAM, MADE_FUNCTION(DW_CFA_expression, 2, 32));
	memcpy(image.data + hidden, fde, sizeof(fde));
	put(hidden + sizeof(fde), MADE_FUNCTION(0, DW_CFA_undefined, HUGE_REGISTER));
	add_index(hidden);
	expect(RULE_UNUSABLE);
	add_index(FDE);
	expect(RULE_CALL);
}

/* Without an index nothing tells which function the entry was for, or where one of a wrong length
 * ends. */
UNIT(a_malformed_entry_costs_only_its_function)
{
	static const struct {
		size_t offset;
		uint8_t value;
		bool is_length;
	} faults[] = {
		{ FDE + 4, 4 },     /* it is its own CIE */
		{ FDE + 7, 0x7f },  /* its CIE is outside the table */
		{ FDE + 24, 0x7f }, /* its augmentation runs past its end */
		{ CIE + 8, 9 },     /* an unknown version */
		{ CIE + 9, 'q' },   /* an unknown augmentation */
		{ FDE + 3, 0x7f, true }, { FDE, 0, true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		make(MADE_FUNCTION(DW_CFA_nop));
		image.data[faults[i].offset] = faults[i].value;
		if (!faults[i].is_length)
			expect(RULE_ABSENT);
		add_index(FDE);
		expect(RULE_UNUSABLE);
	}
	make(MADE_FUNCTION(DW_CFA_nop));
	image.data[FDE + 15] = 0x7f; /* its function is nowhere */
	expect(RULE_ABSENT);
	make(MADE_FUNCTION(DW_CFA_nop));
	image.data[last_fde() + 3] = 0x7f;
	assert_int_equal(open_image(), 0);
	assert_int_equal(cfi_rule(cfi, FUNCTION(0))->kind, RULE_CALL);
}

UNIT(a_table_that_is_broken_or_too_large_is_refused)
{
	make(MADE_FUNCTION(DW_CFA_nop));
	assert_int_equal(made_image_open(&image, &machine_arm64, &cfi), -ENOEXEC);
	memset(image.data + CIE, 0x11, section(1)->sh_size);
	assert_int_equal(open_image(), -EBADMSG);
	section(1)->sh_size = MIB;
	assert_int_equal(open_image(), -EBADMSG);
	section(1)->sh_size = CFI_BYTES_MAX;
	assert_int_equal(open_image(), -EFBIG);
	section(1)->sh_size = UINT64_MAX;
	assert_int_equal(open_image(), -EFBIG);
}

UNIT(a_compressed_table_counts_by_its_full_size)
{
	make(MADE_FUNCTION(DW_CFA_nop));
	memcpy(image.data + section(4)->sh_offset + 1, ".debug_frame", sizeof(".debug_frame"));
	section(1)->sh_flags = SHF_COMPRESSED;
	*(Elf64_Chdr *)(image.data + CIE) = (Elf64_Chdr){ ELFCOMPRESS_ZLIB, 0, CFI_BYTES_MAX, 8 };
	assert_int_equal(open_image(), -EFBIG);
	((Elf64_Chdr *)(image.data + CIE))->ch_size = KIB;
	assert_int_equal(open_image(), -EBADMSG);
}

UNIT(a_sparse_file_with_millions_of_sections_has_none)
{
	AUTO_CLOSE int fd = memfd_create("image", 0);
	struct build_id id;

	make(MADE_FUNCTION(DW_CFA_nop));
	header()->e_shnum = 0;
	section(0)->sh_size = 10000000;
	assert_int_equal(file_write_at(fd, image.data, image.size, 0), 0);
	assert_int_equal(ftruncate(fd, GIB), 0);
	assert_int_equal(elf_build_id(fd, &id), -ENODATA);
	assert_int_equal(cfi_open(fd, &machine_x86_64, false, &cfi), 0);
	assert_int_equal(cfi_rule(cfi, FUNCTION(1))->kind, RULE_ABSENT);
}

UNIT(a_32_bit_file_gives_its_build_id_by_segment_or_section)
{
	struct narrow {
		Elf32_Ehdr header;
		Elf32_Phdr segments[2];
		Elf32_Shdr sections[2];
		Elf32_Nhdr note;
		char name[4], id[4];
	} file = {
		{ { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB },
		  .e_phoff = offsetof(struct narrow, segments),
		  .e_shoff = offsetof(struct narrow, sections) },
		{ { PT_LOAD }, { PT_NOTE, offsetof(struct narrow, note), .p_filesz = 20 } },
		{ { 0 },
		  { 0, SHT_NOTE, .sh_offset = offsetof(struct narrow, note), .sh_size = 20 } },
		{ 4, 4, NT_GNU_BUILD_ID },
		"GNU",
		{ 1, 2, 3, 4 },
	};
	AUTO_CLOSE int fd = memfd_create("image", 0);

	for (uint16_t segments = 0; segments <= 2; segments += 2) {
		struct build_id id = { 0 };

		file.header.e_phnum = segments;
		file.header.e_shnum = 2 - segments;
		assert_int_equal(file_write_at(fd, &file, sizeof(file), 0), 0);
		assert_int_equal(elf_build_id(fd, &id), 0);
		assert_string_equal(build_id_format(&id).text, "01020304");
	}
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_huge_register_number_costs_only_its_function),
		TEST(an_operand_is_not_taken_for_an_instruction),
		TEST(states_expressions_and_programs_are_limited),
		TEST(the_look_ups_in_costly_functions_share_a_budget),
		TEST(an_entry_that_only_the_index_leads_to_is_measured_too),
		TEST(a_malformed_entry_costs_only_its_function),
		TEST(a_table_that_is_broken_or_too_large_is_refused),
		TEST(a_compressed_table_counts_by_its_full_size),
		TEST(a_sparse_file_with_millions_of_sections_has_none),
		TEST(a_32_bit_file_gives_its_build_id_by_segment_or_section),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
