#include "recorder/images/go_table.h"

#include <string.h>

#include "common/file.h"
#include "recorder/images/elf_file.h"

#define MAGIC_1_16 0xfffffffa
#define MAGIC_1_18 0xfffffff0 /* from here on, addresses are 32-bit distances from `text` */
#define MAGIC_1_20 0xfffffff1
#define MODULE_TEXT_AT (22 * sizeof(uint64_t)) /* in the runtime's moduledata */

/* The runtime's pcHeader. That of 1.16 lacks `text`. Offsets count from its start. */
struct go_header {
	uint32_t magic;
	uint8_t zeros[2], instruction_size, pointer_size;
	uint64_t function_count, file_count, text;
	uint64_t names, units, files, values, functions;
};

/* After a read past the end, `broken` is set. */
struct go_table {
	const char *bytes;
	uint64_t size;
	bool broken;
};

static uint64_t number_at(struct go_table *table, uint64_t offset, size_t width)
{
	uint64_t number = 0;

	table->broken |= offset > table->size || width > table->size - offset;
	if (!table->broken)
		memcpy(&number, table->bytes + offset, width);
	return number;
}

/* `functions` has pairs, of an address and the offset of a record, and then the last one's end. A
 * record has the address again, and then the offset of the name. A NUL follows the table. */
static int list_functions(struct go_table *table, uint64_t text, go_function_fn *take,
			  void *context)
{
	struct go_header header;

	memcpy(&header, table->bytes, sizeof(header));

	bool old = header.magic == MAGIC_1_16;
	size_t width = old ? sizeof(uint64_t) : sizeof(uint32_t);
	uint64_t names = old ? header.text : header.names;
	uint64_t functions = old ? header.values : header.functions;
	uint64_t base = old ? 0 : text;

	if (!old && !text)
		return -EBADMSG;
	for (uint64_t i = 0, pair = functions; i < header.function_count; i++, pair += 2 * width) {
		uint64_t start = number_at(table, pair, width);
		uint64_t record = functions + number_at(table, pair + width, width);
		uint64_t end = number_at(table, pair + 2 * width, width);
		uint64_t name = names + number_at(table, record + width, sizeof(uint32_t));

		if (table->broken || name >= table->size || end < start)
			return -EBADMSG;
		TRY(take(context, table->bytes + name, base + start, end - start));
	}
	return 0;
}

static const Elf64_Shdr *find_section(const struct elf_headers *elf, const char *name)
{
	for (size_t i = 0; i < elf->section_count; i++)
		if (elf->sections[i].sh_type != SHT_NOBITS &&
		    !strcmp(elf_name_of(elf, &elf->sections[i]), name))
			return &elf->sections[i];
	return NULL;
}

/* The pointer at an offset in a section. Some linkers leave it only in its relocation. */
static uint64_t read_pointer(int fd, const struct elf_headers *elf, const Elf64_Shdr *section,
			     uint64_t offset)
{
	const Elf64_Shdr *all = find_section(elf, ".rela.dyn") ?: find_section(elf, ".rela");
	uint64_t pointer = 0, size = all ? MIN(all->sh_size, GO_TABLE_BYTES_MAX) : 0;
	Elf64_Rela some[1024];

	if (file_read_at(fd, &pointer, sizeof(pointer), section->sh_offset + offset) < 0)
		return 0;
	for (uint64_t at = 0; !pointer && at < size; at += sizeof(some)) {
		size_t piece = MIN(size - at, sizeof(some));

		if (file_read_at(fd, some, piece, all->sh_offset + at) < 0)
			return 0;
		for (size_t i = 0; i < piece / sizeof(*some); i++)
			if (some[i].r_offset == section->sh_addr + offset)
				pointer = (uint64_t)some[i].r_addend;
	}
	return pointer;
}

/* Go's code need not be the first in .text. From 1.26, only its moduledata says where it is. */
static uint64_t find_text(int fd, const struct elf_headers *elf, const Elf64_Shdr *section,
			  uint64_t header_at)
{
	const Elf64_Shdr *module = find_section(elf, ".go.module");

	if (module)
		return read_pointer(fd, elf, module, 0) == section->sh_addr + header_at
			       ? read_pointer(fd, elf, module, MODULE_TEXT_AT)
			       : 0;
	return read_pointer(fd, elf, section, header_at + offsetof(struct go_header, text));
}

static bool is_header(const char *bytes, uint64_t size)
{
	struct go_header header;

	memcpy(&header, bytes, sizeof(header));

	bool old = header.magic == MAGIC_1_16;
	uint64_t names = old ? header.text : header.names;

	return (old || header.magic == MAGIC_1_18 || header.magic == MAGIC_1_20) &&
	       !header.zeros[0] && !header.zeros[1] && header.pointer_size == sizeof(uint64_t) &&
	       header.function_count && header.function_count < size && names &&
	       names <= 2 * sizeof(header);
}

/* In a position-independent program, the C linker merges the table with other data. */
static const Elf64_Shdr *find_table(const struct elf_headers *elf)
{
	return find_section(elf, ".gopclntab") ?: find_section(elf, ".data.rel.ro.gopclntab") ?:
	       find_section(elf, ".go.buildinfo") ? find_section(elf, ".data.rel.ro") : NULL;
}

int go_table_each(int fd, go_function_fn *take, void *context)
{
	AUTO(elf_headers_done) struct elf_headers elf;

	TRY(elf_read_segments(fd, &elf));
	TRY(elf_read_sections(fd, &elf));

	const Elf64_Shdr *found = find_table(&elf);
	uint64_t size = found ? found->sh_size : 0;

	if (size < sizeof(struct go_header) || size > GO_TABLE_BYTES_MAX)
		return size > GO_TABLE_BYTES_MAX ? -EFBIG : -ENODATA;

	AUTO_FREE char *bytes = malloc(size + 1);

	if (!bytes)
		return -ENOMEM;
	TRY(file_read_at(fd, bytes, size, found->sh_offset));
	bytes[size] = '\0';
	for (uint64_t at = 0; at + sizeof(struct go_header) <= size; at += sizeof(uint64_t))
		if (is_header(bytes + at, size - at))
			return list_functions(&(struct go_table){ bytes + at, size - at },
					      find_text(fd, &elf, found, at), take, context);
	return -ENODATA;
}
