#include "recorder/stacks/cfi_table.h"

#include <gelf.h>
#include <string.h>
#include <sys/mman.h>

#include "common/file.h"
#include "common/shortage.h"
#include "recorder/stacks/cfi_cost.h"

#define BYTES_PER_TABLE (8 * KIB) /* of libelf's and libdw's own */
#define HUGE_PAGE (2 * MIB)

/* libdw uses an index only if its section comes first. */
enum {
	SECTION_NAMES = 1,
	SECTION_INDEX,
	SECTION_ENTRIES,
	SECTION_COUNT
};

struct names {
	char none, index[sizeof(".eh_frame_hdr")], entries[sizeof(".debug_frame")];
};

struct made_image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[SECTION_COUNT];
	struct names names;
	_Alignas(8) uint8_t data[]; /* the index, and then the entries */
};

struct cfi_table {
	struct made_image *image;
	Elf *elf;
	Dwarf *dwarf; /* of a .debug_frame, and then the owner of `rows` */
	Dwarf_CFI *rows;
	struct cfi_cost cost;
	size_t bytes;
	uint64_t work_done;
};

static void write_headers(struct made_image *image, const struct machine *machine,
			  const struct cfi_source *source)
{
	uint64_t index_size = source->index.in_file.size, start = offsetof(struct made_image, data);

	*image = (struct made_image){
		.header = { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			      EV_CURRENT },
			    .e_type = ET_DYN,
			    .e_machine = machine->elf_machine,
			    .e_version = EV_CURRENT,
			    .e_shoff = offsetof(struct made_image, sections),
			    .e_ehsize = sizeof(Elf64_Ehdr),
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = SECTION_COUNT,
			    .e_shstrndx = SECTION_NAMES },
		.names = { 0, ".eh_frame_hdr", ".debug_frame" },
	};
	if (!source->is_debug_frame)
		memcpy(image->names.entries, ".eh_frame", sizeof(".eh_frame"));
	image->sections[SECTION_NAMES] =
		(Elf64_Shdr){ .sh_type = SHT_STRTAB,
			      .sh_offset = offsetof(struct made_image, names),
			      .sh_size = sizeof(struct names) };
	image->sections[SECTION_INDEX] = (Elf64_Shdr){ offsetof(struct names, index), SHT_PROGBITS,
						       .sh_addr = source->index.address,
						       .sh_offset = start, .sh_size = index_size };
	image->sections[SECTION_ENTRIES] = (Elf64_Shdr){
		offsetof(struct names, entries),         SHT_PROGBITS,
		source->compressed ? SHF_COMPRESSED : 0, source->entries.address,
		start + align_up(index_size, 8),         source->entries.in_file.size
	};
}

static bool spend(struct cfi_table *table, uint64_t bytes, size_t room)
{
	if (bytes > room - table->bytes)
		return false;
	table->bytes += bytes;
	return true;
}

/* Faulting a large table in by small pages costs more than reading it. */
static void *allocate(size_t size)
{
	void *memory;

	if (size < HUGE_PAGE)
		return malloc(size);
	if (posix_memalign(&memory, HUGE_PAGE, size) != 0)
		return NULL;
	madvise(memory, align_down(size, HUGE_PAGE), MADV_HUGEPAGE);
	return memory;
}

static int read_part(int fd, void *to, const struct part *part)
{
	int rc = file_read_at(fd, to, part->in_file.size, part->in_file.start);

	return rc == -ENODATA || rc == -EINVAL ? -EBADMSG : rc;
}

static int read_image(struct cfi_table *table, int fd, const struct machine *machine,
		      const struct cfi_source *source, size_t room)
{
	uint64_t size = source->entries.in_file.size, index_size = source->index.in_file.size;

	if (!spend(table, BYTES_PER_TABLE, room) || !spend(table, index_size, room) ||
	    !spend(table, size, room))
		return -EFBIG;

	size_t total = sizeof(struct made_image) + align_up(index_size, 8) + size;

	table->image = allocate(total);
	if (!table->image)
		return -ENOMEM;
	write_headers(table->image, machine, source);

	uint8_t *entries = table->image->data + align_up(index_size, 8);

	TRY(read_part(fd, table->image->data, &source->index));
	TRY(read_part(fd, entries, &source->entries));
	if (source->compressed && size < sizeof(Elf64_Chdr))
		return -EBADMSG;
	if (source->compressed && !spend(table, ((const Elf64_Chdr *)entries)->ch_size, room))
		return -EFBIG;
	table->elf = elf_memory((char *)table->image, total);
	return table->elf ? 0 : -ENOMEM;
}

static int measure(struct cfi_table *table, const struct cfi_source *source, size_t room)
{
	Elf_Scn *section = elf_getscn(table->elf, SECTION_ENTRIES);
	const Elf_Data index = { table->image->data, .d_size = source->index.in_file.size };

	if (source->compressed && elf_compress(section, 0, 0) < 0)
		return -EBADMSG;

	Elf_Data *entries = elf_rawdata(section, NULL);

	if (!entries || !entries->d_buf)
		return -EBADMSG;
	TRY(cfi_cost_measure(source, entries, &index, room - table->bytes, &table->cost));
	table->bytes += table->cost.bytes;
	if (!table->cost.indexed &&
	    !gelf_update_shdr(elf_getscn(table->elf, SECTION_INDEX), &(GElf_Shdr){ 0 }))
		return -EBADMSG;
	return 0;
}

static int load(struct cfi_table *table, int fd, const struct machine *machine,
		struct cfi_source source, size_t room)
{
	Dwarf_Frame *none = NULL;

	if (source.open_ended)
		source.entries.in_file.size = MIN(source.entries.in_file.size, room / 2);
	TRY(read_image(table, fd, machine, &source, room));
	TRY(measure(table, &source, room));
	if (source.is_debug_frame) {
		table->dwarf = libdw.dwarf_begin_elf(table->elf, DWARF_C_READ, NULL);
		table->rows = table->dwarf ? libdw.dwarf_getcfi(table->dwarf) : NULL;
	} else {
		table->rows = libdw.dwarf_getcfi_elf(table->elf);
	}
	if (!table->rows)
		return -EBADMSG;
	/* Without an index, libdw reads up to what is looked for. This has it read all now. */
	libdw.dwarf_cfi_addrframe(table->rows, UINT64_MAX, &none);
	return 0;
}

int cfi_table_open(int fd, const struct machine *machine, const struct cfi_source *source,
		   size_t room, struct cfi_table **ret)
{
	*ret = NULL;
	if (!source->entries.in_file.size)
		return 0;

	struct cfi_table *table = calloc(1, sizeof(*table));
	int rc = table ? load(table, fd, machine, *source, room) : -ENOMEM;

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
	if (table->dwarf)
		libdw.dwarf_end(table->dwarf);
	else if (table->rows)
		libdw.dwarf_cfi_end(table->rows);
	elf_end(table->elf);
	free(table->image);
	free(table->cost.costly);
	free(table);
}

int cfi_table_find(struct cfi_table *table, uint64_t address, Dwarf_Frame **ret)
{
	if (!table)
		return -ENOENT;

	uint32_t work = cfi_cost_at(&table->cost, address);

	if (work > CFI_TABLE_WORK_MAX - table->work_done)
		return -E2BIG;
	table->work_done += work;
	errno = 0; /* where libdw lacks memory, it leaves malloc's */
	if (libdw.dwarf_cfi_addrframe(table->rows, address, ret) == 0)
		return 0;
	shortage_note(-errno);
	return -ENOENT;
}

size_t cfi_table_bytes(const struct cfi_table *table)
{
	return table ? table->bytes : 0;
}
