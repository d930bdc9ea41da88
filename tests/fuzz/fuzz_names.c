/* The input is a section of names, before and after compression; a JIT map; and a helper's answer.
 */
#include <sys/mman.h>

#include "common/file.h"
#include "fuzz.h"
#include "recorder/embed/helper.h"
#include "recorder/symbols/jit_map.h"
#include "recorder/symbols/section.h"

static void read_section(const uint8_t *data, size_t size)
{
	struct embedded_names names = { 0 };

	embedded_names_read(&names, (struct feature_cursor){ data, size });
	hashmap_for_each(slot, &names.tables) {
		const struct name_table *table = slot->value;

		symbols_find_caller(&table->symbols, size);
		code_list_find(&table->code, size, size);
	}
	embedded_names_done(&names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(buf_done) struct buf packed = { 0 };
	AUTO(symbols_done) struct symbols table = { 0 };
	AUTO(jit_map_done) struct jit_map map = JIT_MAP_INIT;
	struct helper_answer answer;

	read_section(data, size);
	section_pack(&packed, &(struct buf){ (uint8_t *)data, size }, false);
	read_section(packed.data, packed.size);

	/* An open map is read even when its name has gone. */
	map.fd = memfd_create("input", MFD_CLOEXEC);
	jit_map_locate_here(&map, 0);
	file_write_at(map.fd, data, size, 0);
	jit_map_update(&map, MIB);
	jit_map_finish(&map);
	code_list_find(&map.code, size, 0);

	helper_take_answer(map.fd, clock_ns(CLOCK_MONOTONIC) + NS_PER_SEC, MIB, &answer, &table);
	for (size_t i = 0; i < table.count; i++)
		symbols_find_caller(&table, table.items[i].start);
	return 0;
}
