#include "recorder/symbols/section.h"

#include <zstd.h>

#include "common/appendix.h"

#define PLAIN_SIZE_MAX (32 * MIB) /* lrec writes a quarter of that at most */
#define TABLES_MAX 65536
#define ENTRIES_MAX (1 << 20)
#define THOROUGH_SIZE_MAX (512 * KIB)
#define THOROUGH_LEVEL 11

uint64_t section_image_key(const struct image_ref *ref)
{
	struct build_id id = ref->id.size ? ref->id : build_id_of_inode(&ref->file);

	return hash_fixed(hash_fixed(HASH_FIXED_START, id.bytes, sizeof(id.bytes)), ref->path,
			  image_path_length(ref->path));
}

static void add_number(struct buf *out, uint64_t number)
{
	uint8_t bytes[10];
	size_t size = 0;

	for (; number >= 0x80; number >>= 7)
		bytes[size++] = (uint8_t)(number | 0x80);
	bytes[size++] = (uint8_t)number;
	buf_add(out, bytes, size);
}

static uint64_t take_number(struct feature_cursor *cursor)
{
	uint64_t number = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		const uint8_t *byte = feature_take(cursor, 1);

		if (!byte)
			return 0;
		number |= (uint64_t)(*byte & 0x7f) << shift;
		if (*byte < 0x80)
			return number;
	}
	cursor->overrun = true;
	return 0;
}

static bool is_timed(uint64_t kind)
{
	return kind == NAMES_OF_MODULES || kind == NAMES_OF_JIT;
}

/* Numbers and names are kept apart, since each compresses better among its like. */
void section_add_table(struct buf *plain, const struct name_table_head *head,
		       const struct section_entry *const *entries, size_t count)
{
	uint64_t start = 0;

	add_number(plain, head->kind);
	add_number(plain, head->key);
	add_number(plain, head->more);
	add_number(plain, count);
	for (size_t i = 0; i < count; i++)
		appendix_add_text(plain, entries[i]->name);
	for (size_t i = 0; i < count; i++) {
		add_number(plain, entries[i]->start - start);
		add_number(plain, entries[i]->size << 1 | entries[i]->open_ended);
		start = entries[i]->start;
		if (is_timed(head->kind)) {
			add_number(plain, entries[i]->order);
			add_number(plain, entries[i]->since / 1000);
		}
	}
}

void section_pack(struct buf *section, const struct buf *plain, bool thorough)
{
	size_t room = ZSTD_compressBound(plain->size), before = section->size;
	void *out = plain->failed ? NULL : buf_extend(section, room);
	int level = thorough && plain->size <= THOROUGH_SIZE_MAX ? THOROUGH_LEVEL : 1;
	size_t size = out ? ZSTD_compress(out, room, plain->data, plain->size, level) : 0;

	section->failed |= !out || ZSTD_isError(size);
	section->size = before + (section->failed ? 0 : size);
}

static int unpack(struct feature_cursor section, struct buf *plain)
{
	while (section.left) {
		size_t packed = ZSTD_findFrameCompressedSize(section.at, section.left);
		uint64_t size = ZSTD_getFrameContentSize(section.at, section.left);

		if (ZSTD_isError(packed) || !size || size > PLAIN_SIZE_MAX - plain->size)
			return -EBADMSG;

		void *out = buf_extend(plain, size);

		if (!out)
			return -ENOMEM;
		errno = 0;
		if (ZSTD_decompress(out, size, feature_take(&section, packed), packed) != size)
			return errno == ENOMEM ? -ENOMEM : -EBADMSG;
	}
	return 0;
}

static int read_entries(struct name_table *table, uint64_t kind, uint64_t count,
			struct feature_cursor *cursor)
{
	struct feature_cursor names = *cursor;
	uint64_t start = 0;

	for (uint64_t i = 0; i < count && !cursor->overrun; i++)
		appendix_take_text(cursor);
	for (uint64_t i = 0; i < count && !cursor->overrun; i++) {
		const char *name = appendix_take_text(&names);

		start += take_number(cursor);

		uint64_t shape = take_number(cursor), size = MIN(shape >> 1, UINT64_MAX - start);
		struct code_entry entry = { start, start + size };

		if (!is_timed(kind)) {
			symbols_add(&table->symbols,
				    (struct symbol){ start, symbol_size(size),
						     .open_ended = shape & 1 },
				    name);
			continue;
		}
		entry.order = take_number(cursor);
		entry.since = take_number(cursor) * 1000;
		TRY(code_list_add(&table->code, entry, name));
	}
	return table->symbols.failed ? -ENOMEM : cursor->overrun ? -EBADMSG : 0;
}

static int read_tables(struct embedded_names *names, struct feature_cursor cursor)
{
	for (uint64_t room = ENTRIES_MAX; cursor.left;) {
		uint64_t kind = take_number(&cursor);
		uint64_t key = name_table_key(kind, take_number(&cursor));
		uint64_t more = take_number(&cursor), count = take_number(&cursor);
		struct name_table *table = hashmap_get(&names->tables, key);

		if (cursor.overrun || kind < NAMES_OF_IMAGE || kind > NAMES_OF_JIT ||
		    count > room || names->tables.count > TABLES_MAX)
			return -EBADMSG;
		if (!table && (!(table = calloc(1, sizeof(*table))) ||
			       hashmap_put(&names->tables, key, table) < 0)) {
			free(table);
			return -ENOMEM;
		}
		room -= count;
		table->more = kind == NAMES_OF_JIT ? table->more | more : more;
		TRY(read_entries(table, kind, count, &cursor));
	}
	return 0;
}

int embedded_names_read(struct embedded_names *names, struct feature_cursor section)
{
	AUTO(buf_done) struct buf plain = { 0 };
	int rc = unpack(section, &plain)
			 ?: read_tables(names, (struct feature_cursor){ plain.data, plain.size });

	if (rc < 0)
		embedded_names_done(names);
	hashmap_for_each(slot, &names->tables) {
		struct name_table *table = slot->value;

		symbols_sort(&table->symbols);
		code_list_settle(&table->code);
	}
	return rc;
}

void embedded_names_done(struct embedded_names *names)
{
	hashmap_for_each(slot, &names->tables) {
		struct name_table *table = slot->value;

		symbols_done(&table->symbols);
		code_list_done(&table->code);
		free(table);
	}
	hashmap_done(&names->tables);
}

const struct name_table *embedded_table(const struct embedded_names *names,
					enum name_table_kind kind, uint64_t key)
{
	const struct name_table *other =
		kind == NAMES_OF_IMAGE
			? hashmap_get(&names->tables, name_table_key(NAMES_AS_OTHER, key))
			: NULL;

	return hashmap_get(&names->tables, name_table_key(kind, other ? other->more : key));
}
