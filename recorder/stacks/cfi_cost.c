#include "recorder/stacks/cfi_cost.h"

#include <dwarf.h>
#include <string.h>

#include "common/buf.h"
#include "common/hashmap.h"

#define CIE_SIZE_MAX KIB
#define LEB_SIZE_MAX 10
#define REMEMBER_WORK 16
#define DW_CFA_NEGATE_RA_STATE_WITH_PC 0x2c /* newer than some dwarf.h */

/* What libdw allocates. A CIE keeps a state, with 16 bytes for each register. */
#define CIE_REGISTERS_MAX 96
#define BYTES_PER_CIE (256 + 16 * CIE_REGISTERS_MAX)
#define BYTES_PER_FDE 96
#define BYTES_PER_EXPRESSION 256
#define BYTES_PER_OPERATION sizeof(Dwarf_Op)

/* After a read past the end, `at` is the end and `failed` is set. */
struct cursor {
	const uint8_t *at, *end;
	bool failed;
};

/* What the FDEs of a CIE need of it. */
struct cie {
	uint8_t encoding; /* of addresses */
	bool has_data;    /* an FDE has a block before its instructions */
	uint32_t work;
};

struct program {
	struct cursor text;
	uint8_t encoding;
	unsigned registers_max;
	size_t *bytes; /* is added to */
};

struct gauge {
	const struct cfi_source *source;
	Elf_Data *entries;
	struct cfi_cost *cost;
	struct hashmap cies; /* by offset */
	uint8_t *is_fde;     /* a bit for each offset */
	size_t fde_count;
};

static inline const uint8_t *skip(struct cursor *cursor, uint64_t size)
{
	const uint8_t *start = cursor->at;
	bool fits = size <= (uint64_t)(cursor->end - start);

	cursor->failed |= !fits;
	cursor->at = fits ? start + size : cursor->end;
	return fits ? start : NULL;
}

static inline uint64_t take_leb(struct cursor *cursor)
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

static uint64_t take_encoded(struct cursor *cursor, uint8_t encoding)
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

static void skip_operand(struct program *program, char kind)
{
	struct cursor *text = &program->text;

	if (kind == 'n') {
		take_leb(text);
	} else if (kind == 'r') {
		if (take_leb(text) >= program->registers_max)
			skip(text, UINT64_MAX);
	} else if (kind == 'e') {
		uint64_t size = take_leb(text);

		if (skip(text, size <= CFI_EXPRESSION_MAX ? size : UINT64_MAX))
			*program->bytes += BYTES_PER_EXPRESSION + size * BYTES_PER_OPERATION;
	} else {
		skip(text, kind == 'a' ? encoded_size(program->encoding) : (size_t)(kind - '0'));
	}
}

/* Gives the work of running all of it, or CFI_WORK_REFUSED. */
static uint32_t measure_program(struct program program)
{
	struct cursor *text = &program.text;
	uint64_t work = (uint64_t)(text->end - text->at);
	unsigned remembered = 0;

	while (text->at < text->end) {
		uint8_t code = *text->at++;

		/* These are nearly all. The top two bits stand for three instructions. */
		if (code == DW_CFA_def_cfa_offset || (code & 0xc0) == DW_CFA_offset) {
			take_leb(text);
			continue;
		}
		if (code >= DW_CFA_advance_loc || code == DW_CFA_nop)
			continue;
		remembered += (code == DW_CFA_remember_state) - (code == DW_CFA_restore_state);
		work += code == DW_CFA_remember_state ? REMEMBER_WORK : 0;
		if (!operands[code] || remembered > CFI_REMEMBERED_MAX)
			return CFI_WORK_REFUSED;
		for (const char *kind = operands[code]; *kind; kind++)
			skip_operand(&program, *kind);
	}
	return text->failed || work > CFI_WORK_MAX ? CFI_WORK_REFUSED : (uint32_t)work;
}

/* Gives false unless it is certain where libdw will take the FDEs' instructions to start. */
static bool read_augmentation(const Dwarf_CIE *from, struct cie *cie)
{
	struct cursor data = { from->augmentation_data,
			       from->augmentation_data + from->augmentation_data_size };

	*cie = (struct cie){ DW_EH_PE_absptr, *from->augmentation == 'z' };
	for (const char *letter = from->augmentation + cie->has_data; *letter; letter++) {
		if (strchr("SBG", *letter))
			continue;

		const uint8_t *encoding =
			cie->has_data && strchr("LPR", *letter) ? skip(&data, 1) : NULL;

		if (!encoding)
			return false;
		if (*letter == 'R')
			cie->encoding = *encoding;
		if (*letter == 'P')
			skip(&data, encoded_size(*encoding));
	}
	return !data.failed && !(cie->encoding & 0xf0 & ~DW_EH_PE_pcrel);
}

/* Returns as dwarf_next_cfi() does. */
static int read_entry(const struct gauge *gauge, Dwarf_Off offset, Dwarf_Off *ret_next,
		      Dwarf_CFI_Entry *ret)
{
	static const unsigned char ident[EI_NIDENT] = {
		[EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB
	};

	return libdw.dwarf_next_cfi(ident, gauge->entries, !gauge->source->is_debug_frame, offset,
				    ret_next, ret);
}

/* An FDE may point anywhere, even into another entry, and libdw follows it there. */
static int find_cie(struct gauge *gauge, Dwarf_Off offset, struct cie *ret)
{
	const struct cie *known = hashmap_get(&gauge->cies, offset);
	Dwarf_CFI_Entry entry;
	Dwarf_Off next;

	if (known) {
		*ret = *known;
		return 0;
	}
	if (offset >= gauge->entries->d_size || read_entry(gauge, offset, &next, &entry) != 0 ||
	    !dwarf_cfi_cie_p(&entry) || next - offset > CIE_SIZE_MAX ||
	    !read_augmentation(&entry.cie, ret))
		return -EBADMSG;
	gauge->cost->bytes += BYTES_PER_CIE;
	ret->work = measure_program((struct program){
		{ entry.cie.initial_instructions, entry.cie.initial_instructions_end },
		ret->encoding,
		CIE_REGISTERS_MAX,
		&gauge->cost->bytes,
	});

	struct cie *copy = malloc(sizeof(*copy));

	if (!copy || hashmap_put(&gauge->cies, offset, copy) < 0) {
		free(copy);
		return -ENOMEM;
	}
	*copy = *ret;
	return 0;
}

static int add_costly(struct cfi_cost *cost, struct costly_function function)
{
	if (cost->costly_count == CFI_COSTLY_MAX)
		return -EFBIG;
	TRY(ARRAY_RESERVE(cost->costly, cost->costly_capacity, cost->costly_count + 1));
	cost->costly[cost->costly_count++] = function;
	return 0;
}

static int measure_fde(struct gauge *gauge, Dwarf_Off offset, const Dwarf_FDE *fde)
{
	struct cursor rest = { fde->start, fde->end };
	struct range code;
	struct cie cie;

	TRY(find_cie(gauge, fde->CIE_pointer, &cie));
	code.start = take_encoded(&rest, cie.encoding);
	code.size = take_encoded(&rest, cie.encoding);
	if (cie.encoding & DW_EH_PE_pcrel)
		code.start += gauge->source->entries.address +
			      (uint64_t)(fde->start - (const uint8_t *)gauge->entries->d_buf);
	if (cie.has_data)
		skip(&rest, take_leb(&rest));
	if (rest.failed)
		return -EBADMSG;

	struct program program = { rest, cie.encoding, CFI_REGISTERS_MAX, &gauge->cost->bytes };
	uint64_t work = (uint64_t)cie.work + measure_program(program);

	if (work > CFI_WORK_PLAIN)
		TRY(add_costly(gauge->cost,
			       (struct costly_function){ code, MIN(work, CFI_WORK_REFUSED) }));
	gauge->is_fde[offset / 8] |= 1 << offset % 8;
	gauge->fde_count++;
	return 0;
}

/* Gives 1 for a length of 0, which marks an end. */
static int measure_entry(struct gauge *gauge, Dwarf_Off offset, Dwarf_Off *ret_next)
{
	Dwarf_CFI_Entry entry;
	struct cie cie;
	int rc = read_entry(gauge, offset, ret_next, &entry);

	if (rc != 0)
		return rc < 0 ? -EBADMSG : 1;
	return dwarf_cfi_cie_p(&entry) ? find_cie(gauge, offset, &cie)
				       : measure_fde(gauge, offset, &entry.fde);
}

static int measure_entries(struct gauge *gauge, size_t room)
{
	for (Dwarf_Off offset = 0, next; offset + sizeof(uint32_t) < gauge->entries->d_size;
	     offset = next) {
		int rc = measure_entry(gauge, offset, &next);

		if (gauge->source->open_ended && (rc == 1 || rc == -EBADMSG)) {
			gauge->entries->d_size = offset;
			break;
		}
		TRY(rc);
		/* Some linkers leave a mark in the middle, and the index leads past it. */
		if (rc == 1)
			next = offset + sizeof(uint32_t);
		if (gauge->cost->bytes > room)
			return -EFBIG;
	}
	return 0;
}

static bool index_is_sound(const struct gauge *gauge, const Elf_Data *data)
{
	const struct cfi_source *source = gauge->source;
	const struct eh_index *index = data->d_buf;

	if (data->d_size < sizeof(*index) || !source->entries.address ||
	    eh_index_target(index, source->index.address) != source->entries.address ||
	    index->count_encoding != DW_EH_PE_udata4 ||
	    index->pair_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) || !index->count ||
	    index->count > (data->d_size - sizeof(*index)) / (2 * sizeof(int32_t)))
		return false;

	const int32_t *pairs = (const int32_t *)(index + 1);

	for (size_t i = 0; i < index->count; i++) {
		uint64_t offset = source->index.address + (uint64_t)(int64_t)pairs[2 * i + 1] -
				  source->entries.address;

		if (offset >= gauge->entries->d_size ||
		    !(gauge->is_fde[offset / 8] >> offset % 8 & 1))
			return false;
	}
	return true;
}

static void gauge_done(struct gauge *gauge)
{
	hashmap_for_each(slot, &gauge->cies)
		free(slot->value);
	hashmap_done(&gauge->cies);
	free(gauge->is_fde);
}

int cfi_cost_measure(const struct cfi_source *source, Elf_Data *entries, const Elf_Data *index,
		     size_t room, struct cfi_cost *ret)
{
	AUTO(gauge_done) struct gauge gauge = { source, entries, ret };

	gauge.is_fde = calloc(entries->d_size / 8 + 1, 1);
	if (!gauge.is_fde)
		return -ENOMEM;
	TRY(measure_entries(&gauge, room));
	ret->indexed = index_is_sound(&gauge, index);
	if (!ret->indexed)
		ret->bytes += gauge.fde_count * BYTES_PER_FDE;
	return ret->bytes > room ? -EFBIG : 0;
}

uint32_t cfi_cost_at(const struct cfi_cost *cost, uint64_t address)
{
	uint32_t work = 0;

	for (size_t i = 0; i < cost->costly_count; i++)
		if (in_range(cost->costly[i].code, address))
			work = MAX(work, cost->costly[i].work);
	return work;
}
