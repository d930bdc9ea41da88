#include "recorder/stacks/cfi_table.h"

#include <dwarf.h>
#include <string.h>
#include <sys/mman.h>

#include "common/buf.h"
#include "common/file.h"
#include "common/hashmap.h"
#include "common/shortage.h"
#include "recorder/stacks/fde.h"
#include "recorder/stacks/rule_make.h"
#include "writer/spool.h"

/* Of the rules that are kept for other addresses. */
#define ROWS_MAX 4096
#define ROW_SIZE_MAX 192

/* As in .eh_frame_hdr: the distances to a function and to its FDE. */
struct index_pair {
	int32_t function, fde;
};

struct cfi_table {
	const struct machine *machine;
	struct section_image *image;
	Elf *inflater; /* owns the bytes of a section that was compressed */
	struct cfi_section section;

	struct index_pair *index; /* by function */
	size_t count;
	uint64_t function_base, fde_base; /* the address and the offset that it counts from */

	uint8_t *plain; /* a bit for each function that was measured, and is cheap */
	size_t bytes;
	uint64_t work_left;
	struct buf latest; /* the image of the function that was last looked up */

	struct hashmap rows; /* the rules that libdw has given, by fde_row_key() */
};

/* An ELF image in memory with one section, which is all that libdw and libelf are given. */
struct section_image {
	Elf64_Ehdr header;
	Elf64_Shdr none, names, section;
	char name[sizeof("\0.eh_frame")];
	_Alignas(8) uint8_t data[];
};

/* Faulting a large table in by small pages costs more than reading it. */
static void *allocate(size_t size)
{
	void *memory;

	if (size < HUGE_PAGE_SIZE)
		return malloc(size);
	if (posix_memalign(&memory, HUGE_PAGE_SIZE, size) != 0)
		return NULL;
	madvise(memory, align_down(size, HUGE_PAGE_SIZE), MADV_HUGEPAGE);
	return memory;
}

/* `image` has room for `size` bytes of data, or is NULL. */
static struct section_image *image_init(struct section_image *image, const struct machine *machine,
					uint64_t address, size_t size)
{
	if (!image)
		return NULL;
	*image = (struct section_image){
		.header = { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			      EV_CURRENT },
			    .e_type = ET_DYN,
			    .e_machine = machine->elf_machine,
			    .e_version = EV_CURRENT,
			    .e_shoff = offsetof(struct section_image, none),
			    .e_ehsize = sizeof(Elf64_Ehdr),
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = 3,
			    .e_shstrndx = 1 },
		.names = { .sh_type = SHT_STRTAB,
			   .sh_offset = offsetof(struct section_image, name),
			   .sh_size = sizeof(image->name) },
		.section = { .sh_name = 1,
			     .sh_type = SHT_PROGBITS,
			     .sh_addr = address,
			     .sh_offset = offsetof(struct section_image, data),
			     .sh_size = size },
		.name = "\0.eh_frame",
	};
	return image;
}

static Elf *image_elf(struct section_image *image)
{
	return elf_memory((char *)image, sizeof(*image) + image->section.sh_size);
}

static bool spend(struct cfi_table *table, uint64_t bytes, size_t room)
{
	if (table->bytes > room || bytes > room - table->bytes)
		return false;
	table->bytes += bytes;
	return true;
}

static int read_bytes(int fd, void *to, size_t size, uint64_t offset)
{
	int rc = file_read_at(fd, to, size, offset);

	return rc == -ENODATA || rc == -EINVAL ? -EBADMSG : rc;
}

static int inflate_section(struct cfi_table *table, size_t room)
{
	if (table->section.size < sizeof(Elf64_Chdr))
		return -EBADMSG;
	if (!spend(table, ((const Elf64_Chdr *)table->image->data)->ch_size, room))
		return -EFBIG;
	table->image->section.sh_flags = SHF_COMPRESSED;
	table->inflater = image_elf(table->image);
	if (!table->inflater)
		return -ENOMEM;

	Elf_Scn *section = elf_getscn(table->inflater, 2);
	const Elf_Data *data = elf_compress(section, 0, 0) < 0 ? NULL : elf_rawdata(section, NULL);

	if (!data || !data->d_buf)
		return -EBADMSG;
	table->section.bytes = data->d_buf;
	table->section.size = data->d_size;
	return 0;
}

static int read_section(struct cfi_table *table, int fd, const struct cfi_source *source,
			size_t room)
{
	struct range place = source->entries.in_file;
	uint64_t size = source->open_ended ? MIN(place.size, room / 2) : place.size;

	if (!spend(table, size, room))
		return -EFBIG;
	table->image = image_init(allocate(sizeof(*table->image) + size), table->machine, 0, size);
	if (!table->image)
		return -ENOMEM;
	table->section = (struct cfi_section){ table->image->data, size, source->entries.address,
					       source->is_debug_frame };
	TRY(read_bytes(fd, table->image->data, size, place.start));
	return source->compressed ? inflate_section(table, room) : 0;
}

/* Returns -EBADMSG if the file has no index, or one in a form that no linker writes. */
static int read_index(struct cfi_table *table, int fd, const struct file_part *part, size_t room)
{
	struct eh_index head;

	if (part->in_file.size < sizeof(head))
		return -EBADMSG;
	TRY(read_bytes(fd, &head, sizeof(head), part->in_file.start));

	uint64_t size = head.count * (uint64_t)sizeof(struct index_pair);

	if (eh_index_target(&head, part->address) != table->section.address ||
	    head.count_encoding != DW_EH_PE_udata4 ||
	    head.pair_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) || !size ||
	    size > part->in_file.size - sizeof(head) || size > room - table->bytes)
		return -EBADMSG;

	AUTO_FREE struct index_pair *index = allocate(size);

	if (!index)
		return -ENOMEM;
	TRY(read_bytes(fd, index, size, part->in_file.start + sizeof(head)));
	table->function_base = part->address;
	table->fde_base = part->address - table->section.address;
	table->index = TAKE(index);
	table->count = head.count;
	table->bytes += size;
	return 0;
}

static int compare_pairs(const void *left, const void *right)
{
	const struct index_pair *a = left, *b = right;

	return (a->function > b->function) - (a->function < b->function);
}

/* An entry that does not tell its function is passed over. So is a function too far from the
 * image's code for 32 bits, as is one that the linker dropped. */
static int make_index(struct cfi_table *table, bool open_ended, size_t room)
{
	size_t capacity = 0;
	bool broken = false;

	table->function_base = table->section.address;
	for (uint64_t offset = 0, next; offset < table->section.size; offset = next) {
		struct fde fde;
		int rc = fde_read(&table->section, offset, &fde, &next);

		if (open_ended && next == offset + sizeof(uint32_t))
			break;
		broken |= rc == -EBADMSG;
		if (rc < 0 || !fde.code.size || !fde.code.start)
			continue;

		int64_t distance = (int64_t)(fde.code.start - table->function_base);

		if (distance != (int32_t)distance)
			continue;
		if (!spend(table, 2 * sizeof(*table->index), room))
			return -EFBIG;
		TRY(ARRAY_RESERVE(table->index, capacity, table->count + 1));
		table->index[table->count++] =
			(struct index_pair){ (int32_t)distance, (int32_t)offset };
	}
	if (!table->count)
		return broken ? -EBADMSG : 0;
	qsort(table->index, table->count, sizeof(*table->index), compare_pairs);
	return 0;
}

static int load(struct cfi_table *table, int fd, const struct cfi_source *source, size_t room)
{
	TRY(read_section(table, fd, source, room));

	int rc = read_index(table, fd, &source->index, room);

	TRY(rc == -EBADMSG ? make_index(table, source->open_ended, room) : rc);
	if (!spend(table, table->count / 8 + 1, room))
		return -EFBIG;
	table->plain = calloc(table->count / 8 + 1, 1);
	return table->plain ? 0 : -ENOMEM;
}

int cfi_table_open(int fd, const struct machine *machine, const struct cfi_source *source,
		   size_t room, struct cfi_table **ret)
{
	*ret = NULL;
	if (!source->entries.in_file.size)
		return 0;

	struct cfi_table *table = malloc(sizeof(*table));

	if (!table)
		return -ENOMEM;
	*table = (struct cfi_table){ machine, .bytes = sizeof(*table),
				     .work_left = CFI_TABLE_WORK_MAX };

	int rc = load(table, fd, source, room);

	if (rc < 0) {
		cfi_table_free(table);
		return rc;
	}
	*ret = table;
	return 0;
}

void cfi_table_free(struct cfi_table *table)
{
	if (!table)
		return;
	elf_end(table->inflater);
	free(table->image);
	free(table->index);
	free(table->plain);
	buf_done(&table->latest);
	hashmap_done_with_values(&table->rows);
	free(table);
}

/* Returns its place in the index, -ENOENT, or -EBADMSG. A broken entry stands for all up to the
 * next function. */
static int find_fde(const struct cfi_table *table, uint64_t address, struct fde *ret)
{
	size_t low = 0, high = table ? table->count : 0;
	uint64_t next;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (table->index[middle].function <= (int64_t)(address - table->function_base))
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return -ENOENT;

	uint64_t offset = table->fde_base + (uint64_t)(int64_t)table->index[low - 1].fde;

	if (fde_read(&table->section, offset, ret, &next) < 0)
		return -EBADMSG;
	return in_range(ret->code, address) ? (int)low - 1 : -ENOENT;
}

bool cfi_table_covers(const struct cfi_table *table, uint64_t address)
{
	struct fde fde;

	return find_fde(table, address, &fde) != -ENOENT;
}

/* Measuring is work too, so a function that is refused pays for its size. */
static bool afford(struct cfi_table *table, const struct fde *fde, unsigned place)
{
	uint64_t size = (uint64_t)(fde->own.end - fde->own.instructions);

	if (table->plain[place / 8] >> place % 8 & 1)
		return true;
	if (size > CFI_WORK_MAX || (size > CFI_WORK_PLAIN && size > table->work_left))
		return false;

	uint32_t work = fde_work(fde);
	uint64_t price = work == CFI_WORK_REFUSED ? size : work;

	table->plain[place / 8] |= (work <= CFI_WORK_PLAIN) << place % 8;
	if (price > CFI_WORK_PLAIN) {
		if (price > table->work_left)
			return false;
		table->work_left -= price;
	}
	return work != CFI_WORK_REFUSED;
}

static uint8_t *put_entry(uint8_t *to, uint32_t id, const struct cfi_body *body)
{
	size_t size = (size_t)(body->end - body->start);
	const uint32_t head[] = { (uint32_t)(sizeof(id) + size), id };

	return mempcpy(mempcpy(to, head, sizeof(head)), body->start, size);
}

/* An .eh_frame of one CIE and one FDE, placed so that the FDE keeps its address. */
static struct section_image *image_of_fde(struct cfi_table *table, const struct fde *fde)
{
	size_t head = 2 * sizeof(uint32_t), fde_at = head + (size_t)(fde->cie.end - fde->cie.start);
	uint64_t address =
		table->section.address + (uint64_t)(fde->own.start - table->section.bytes);
	size_t size = fde_at + head + (size_t)(fde->own.end - fde->own.start);

	buf_clear(&table->latest);

	struct section_image *image = image_init(buf_extend(&table->latest, sizeof(*image) + size),
						 table->machine, address - head - fde_at, size);

	if (image)
		put_entry(put_entry(image->data, 0, &fde->cie),
			  (uint32_t)(fde_at + sizeof(uint32_t)), &fde->own);
	return image;
}

static void ask_libdw(struct cfi_table *table, const struct fde *fde, uint64_t address,
		      union rule_room *ret)
{
	errno = 0; /* whichever of these lacks memory leaves malloc's */

	struct section_image *image = image_of_fde(table, fde);
	Elf *elf = image ? image_elf(image) : NULL;
	Dwarf_CFI *rows = elf ? libdw.dwarf_getcfi_elf(elf) : NULL;
	AUTO_FREE Dwarf_Frame *row = NULL;

	if (rows && libdw.dwarf_cfi_addrframe(rows, address, &row) == 0)
		rule_from_row(table->machine, row, ret);
	shortage_note(-errno);
	if (rows)
		libdw.dwarf_cfi_end(rows);
	elf_end(elf);
}

/* Asking libdw costs several times as much as a whole stack's walk. */
static void find_row(struct cfi_table *table, const struct fde *fde, uint64_t address,
		     union rule_room *ret)
{
	uint64_t key = fde_row_key(fde, address);
	struct rule *known = hashmap_get(&table->rows, key);

	if (known) {
		memcpy(ret, known, rule_size(known));
		return;
	}
	ask_libdw(table, fde, address, ret);

	size_t size = rule_size(&ret->rule);

	if (!key || ret->rule.kind == RULE_UNUSABLE || size > ROW_SIZE_MAX ||
	    table->rows.count == ROWS_MAX)
		return;
	known = hashmap_get_or_add(&table->rows, key, size);
	if (known)
		memcpy(known, ret, size);
	table->bytes += size + 4 * sizeof(struct hashmap_slot);
}

bool cfi_table_rule(struct cfi_table *table, uint64_t address, union rule_room *ret)
{
	struct fde fde;
	int rc = find_fde(table, address, &fde);

	ret->rule = (struct rule){ RULE_UNUSABLE };
	if (rc >= 0 && afford(table, &fde, (unsigned)rc))
		find_row(table, &fde, address, ret);
	return rc != -ENOENT;
}

size_t cfi_table_bytes(const struct cfi_table *table)
{
	return table ? table->bytes + table->latest.capacity : 0;
}
