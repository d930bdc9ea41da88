#include "recorder/stacks/fde.h"

#include <dwarf.h>
#include <string.h>

#include "common/hashmap.h"

#define CIE_SIZE_MAX KIB
#define LEB_SIZE_MAX 10
#define REMEMBER_WORK 16
#define DW_CFA_NEGATE_RA_STATE_WITH_PC 0x2c /* newer than some dwarf.h */

/* After a read past the end, `at` is the end and `failed` is set. */
struct cfi_cursor {
	const uint8_t *at, *end;
	bool failed;
};

static const uint8_t *skip(struct cfi_cursor *cursor, uint64_t size)
{
	const uint8_t *start = cursor->at;
	bool fits = size <= (uint64_t)(cursor->end - start);

	cursor->failed |= !fits;
	cursor->at = fits ? start + size : cursor->end;
	return fits ? start : NULL;
}

static uint64_t take_leb(struct cfi_cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned i = 0; i < LEB_SIZE_MAX && cursor->at < cursor->end; i++) {
		value |= (uint64_t)(*cursor->at & 0x7f) << 7 * i;
		if (*cursor->at++ < 0x80)
			return value;
	}
	skip(cursor, UINT64_MAX);
	return 0;
}

/* Gives an impossible size for the encodings that no compiler uses. */
static size_t encoded_size(uint8_t encoding)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_udata4:
	case DW_EH_PE_sdata4:
		return 4;
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return 8;
	default:
		return SIZE_MAX;
	}
}

static uint64_t take_encoded(struct cfi_cursor *cursor, uint8_t encoding)
{
	const uint8_t *bytes = skip(cursor, encoded_size(encoding));
	uint64_t wide = 0;
	uint32_t narrow;

	if (bytes && encoded_size(encoding) == sizeof(narrow)) {
		memcpy(&narrow, bytes, sizeof(narrow));
		return encoding & DW_EH_PE_signed ? (uint64_t)(int64_t)(int32_t)narrow : narrow;
	}
	if (bytes)
		memcpy(&wide, bytes, sizeof(wide));
	return wide;
}

/* A letter for each operand: r for a register that gets a rule, n for another number, e for an
 * expression, a for an address, or else its size. */
static const char *const operands[DW_CFA_advance_loc] = {
	[DW_CFA_nop] = "",
	[DW_CFA_set_loc] = "a",
	[DW_CFA_advance_loc1] = "1",
	[DW_CFA_advance_loc2] = "2",
	[DW_CFA_advance_loc4] = "4",
	[DW_CFA_offset_extended] = "rn",
	[DW_CFA_restore_extended] = "r",
	[DW_CFA_undefined] = "r",
	[DW_CFA_same_value] = "r",
	[DW_CFA_register] = "rn",
	[DW_CFA_remember_state] = "",
	[DW_CFA_restore_state] = "",
	[DW_CFA_def_cfa] = "nn",
	[DW_CFA_def_cfa_register] = "n",
	[DW_CFA_def_cfa_offset] = "n",
	[DW_CFA_def_cfa_expression] = "e",
	[DW_CFA_expression] = "re",
	[DW_CFA_offset_extended_sf] = "rn",
	[DW_CFA_def_cfa_sf] = "nn",
	[DW_CFA_def_cfa_offset_sf] = "n",
	[DW_CFA_val_offset] = "rn",
	[DW_CFA_val_offset_sf] = "rn",
	[DW_CFA_val_expression] = "re",
	[DW_CFA_NEGATE_RA_STATE_WITH_PC] = "",
	[DW_CFA_GNU_window_save] = "",
	[DW_CFA_GNU_args_size] = "n",
	[DW_CFA_GNU_negative_offset_extended] = "rn",
};

static void skip_operand(struct cfi_cursor *text, char kind, uint8_t encoding)
{
	if (kind == 'n') {
		take_leb(text);
	} else if (kind == 'r') {
		if (take_leb(text) >= CFI_REGISTERS_MAX)
			skip(text, UINT64_MAX);
	} else if (kind == 'e') {
		uint64_t size = take_leb(text);

		skip(text, size <= CFI_EXPRESSION_MAX ? size : UINT64_MAX);
	} else {
		skip(text, kind == 'a' ? encoded_size(encoding) : (size_t)(kind - '0'));
	}
}

/* Gives false for one that is unknown. */
static bool skip_instruction(struct cfi_cursor *text, uint8_t encoding)
{
	uint8_t code = *text->at++;

	/* The top two bits stand for three instructions. */
	if ((code & 0xc0) == DW_CFA_offset)
		take_leb(text);
	if (code >= DW_CFA_advance_loc)
		return true;
	for (const char *kind = operands[code]; kind && *kind; kind++)
		skip_operand(text, *kind, encoding);
	return operands[code];
}

static uint64_t work_of(const struct cfi_body *body, uint8_t encoding)
{
	struct cfi_cursor text = { body->instructions, body->end };
	uint64_t work = (uint64_t)(text.end - text.at);
	unsigned remembered = 0;

	while (text.at < text.end && work <= CFI_WORK_MAX) {
		uint8_t code = *text.at;

		remembered += (code == DW_CFA_remember_state) - (code == DW_CFA_restore_state);
		work += code == DW_CFA_remember_state ? REMEMBER_WORK : 0;
		if (!skip_instruction(&text, encoding) || remembered > CFI_REMEMBERED_MAX)
			return CFI_WORK_REFUSED;
	}
	return text.failed ? CFI_WORK_REFUSED : work;
}

uint32_t fde_work(const struct fde *fde)
{
	uint64_t work = work_of(&fde->cie, fde->encoding) + work_of(&fde->own, fde->encoding);

	return work > CFI_WORK_MAX ? CFI_WORK_REFUSED : (uint32_t)work;
}

/* Steps over an instruction that only moves on in the code, and gives false for any other. */
static bool take_advance(struct cfi_cursor *text, uint64_t *ret)
{
	uint8_t code = *text->at;

	*ret = 0;
	if ((code & 0xc0) == DW_CFA_advance_loc) {
		*ret = *text->at++ & 0x3f;
		return true;
	}
	if (code < DW_CFA_advance_loc1 || code > DW_CFA_advance_loc4)
		return false;

	size_t size = (size_t)1 << (code - DW_CFA_advance_loc1);

	memcpy(ret, skip(text, 1 + size) + 1, size);
	return true;
}

uint64_t fde_row_key(const struct fde *fde, uint64_t address)
{
	struct cfi_cursor text = { fde->own.instructions, fde->own.end };
	uint64_t key = hash_bytes(fde->cie.start, (size_t)(fde->cie.end - fde->cie.start));
	uint64_t remembered[CFI_REMEMBERED_MAX], place = fde->code.start, advance;
	size_t depth = 0;

	while (text.at < text.end && place <= address) {
		const uint8_t *start = text.at;

		if (take_advance(&text, &advance)) {
			place += advance * fde->code_alignment;
		} else if (!skip_instruction(&text, fde->encoding) || *start == DW_CFA_set_loc) {
			return 0;
		} else if (*start == DW_CFA_remember_state) {
			remembered[depth++] = key;
		} else if (*start == DW_CFA_restore_state) {
			if (!depth)
				return 0;
			key = remembered[--depth];
		} else if (*start != DW_CFA_nop) {
			key = hash_mix(key) ^ hash_bytes(start, (size_t)(text.at - start));
		}
	}
	return key;
}

/* Gives false unless it is certain where libdw will take an FDE's instructions to start. */
static bool read_augmentation(const Dwarf_CIE *cie, uint8_t *ret_encoding)
{
	struct cfi_cursor data = { cie->augmentation_data,
				   cie->augmentation_data + cie->augmentation_data_size };
	bool has_data = *cie->augmentation == 'z';

	*ret_encoding = DW_EH_PE_absptr;
	for (const char *letter = cie->augmentation + has_data; *letter; letter++) {
		if (strchr("SBG", *letter))
			continue;

		const uint8_t *encoding =
			has_data && strchr("LPR", *letter) ? skip(&data, 1) : NULL;

		if (!encoding || (*encoding & 0x70) == DW_EH_PE_aligned)
			return false;
		if (*letter == 'R')
			*ret_encoding = *encoding;
		if (*letter == 'P')
			skip(&data, encoded_size(*encoding));
	}
	return !data.failed && !(*ret_encoding & 0xf0 & ~DW_EH_PE_pcrel);
}

/* Returns as dwarf_next_cfi() does. An entry of over `most` bytes is an error. */
static int read_entry(const struct cfi_section *section, uint64_t offset, size_t most,
		      Dwarf_CFI_Entry *ret, Dwarf_Off *ret_next)
{
	static const unsigned char ident[EI_NIDENT] = {
		[EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB
	};

	if (offset >= section->size)
		return -1;

	Elf_Data data = { (void *)section->bytes, .d_size = MIN(section->size, offset + most) };

	return libdw.dwarf_next_cfi(ident, &data, !section->is_debug_frame, offset, ret_next, ret);
}

static int read_bodies(const struct cfi_section *section, const Dwarf_FDE *own, struct fde *ret)
{
	struct cfi_cursor rest = { own->start, own->end };
	Dwarf_CFI_Entry entry;
	const Dwarf_CIE *cie = &entry.cie;
	Dwarf_Off next;

	if (read_entry(section, own->CIE_pointer, CIE_SIZE_MAX, &entry, &next) != 0 ||
	    !dwarf_cfi_cie_p(&entry) || !read_augmentation(cie, &ret->encoding))
		return -EBADMSG;
	ret->code_alignment = cie->code_alignment_factor;
	ret->code.start = take_encoded(&rest, ret->encoding);
	ret->code.size = take_encoded(&rest, ret->encoding);
	if (ret->encoding & DW_EH_PE_pcrel)
		ret->code.start += section->address + (uint64_t)(own->start - section->bytes);
	if (*cie->augmentation == 'z')
		skip(&rest, take_leb(&rest));
	ret->own = (struct cfi_body){ own->start, rest.at, own->end };
	/* Its version is the byte before its augmentation. */
	ret->cie = (struct cfi_body){ (const uint8_t *)cie->augmentation - 1,
				      cie->initial_instructions, cie->initial_instructions_end };
	return rest.failed ? -EBADMSG : 0;
}

/* libdw does not tell where an entry that it refuses ends. */
static uint64_t entry_end(const struct cfi_section *section, uint64_t offset)
{
	struct cfi_cursor rest = { section->bytes + MIN(offset, section->size),
				   section->bytes + section->size };
	uint64_t length = take_encoded(&rest, DW_EH_PE_udata4);

	skip(&rest, length == UINT32_MAX ? take_encoded(&rest, DW_EH_PE_udata8) : length);
	return (uint64_t)(rest.at - section->bytes);
}

int fde_read(const struct cfi_section *section, uint64_t offset, struct fde *ret,
	     uint64_t *ret_next)
{
	Dwarf_CFI_Entry entry;
	Dwarf_Off next;
	int rc = read_entry(section, offset, 4 * CFI_WORK_MAX, &entry, &next);

	*ret_next = entry_end(section, offset);
	if (rc < 0)
		return -EBADMSG;
	return rc || dwarf_cfi_cie_p(&entry) ? -ENOENT : read_bodies(section, &entry.fde, ret);
}
