#include "recorder/images/go_table.h"

#include <string.h>

#include "common/file.h"
#include "recorder/images/elf_file.h"

#define MAGIC_1_16 0xfffffffa
#define MAGIC_1_18 0xfffffff0 /* from here on, addresses are 32-bit distances from `text` */
#define MAGIC_1_20 0xfffffff1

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
	uint64_t base = old ? 0 : header.text ?: text;

	if ((!old && header.magic != MAGIC_1_18 && header.magic != MAGIC_1_20) ||
	    header.pointer_size != sizeof(uint64_t))
		return -ENODATA;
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

int go_table_each(int fd, go_function_fn *take, void *context)
{
	AUTO(elf_headers_done) struct elf_headers elf;
	const Elf64_Shdr *found = NULL;
	uint64_t text = 0;

	TRY(elf_read_segments(fd, &elf));
	TRY(elf_read_sections(fd, &elf));
	for (size_t i = 0; i < elf.section_count; i++) {
		const char *name = elf_name_of(&elf, &elf.sections[i]);

		if (!strcmp(name, ".text"))
			text = elf.sections[i].sh_addr;
		else if (!strcmp(name, ".gopclntab") || !strcmp(name, ".data.rel.ro.gopclntab"))
			found = &elf.sections[i];
	}
	if (!found || found->sh_type == SHT_NOBITS || found->sh_size < sizeof(struct go_header))
		return -ENODATA;
	if (found->sh_size > GO_TABLE_BYTES_MAX)
		return -EFBIG;

	AUTO_FREE char *bytes = malloc(found->sh_size + 1);

	if (!bytes)
		return -ENOMEM;
	TRY(file_read_at(fd, bytes, found->sh_size, found->sh_offset));
	bytes[found->sh_size] = '\0';
	return list_functions(&(struct go_table){ bytes, found->sh_size }, text, take, context);
}
