#include "recorder/embed/kept.h"

#define NAME_COST 32 /* beside its text */
#define TABLE_COST 256
#define SECTION_SLACK (8 * KIB)

struct kept_name {
	struct section_entry entry;
	uint64_t needed_at;
	bool written;
	char text[];
};

struct kept_table *kept_find_table(const struct kept_names *kept, uint64_t kind, uint64_t key)
{
	return hashmap_get(&kept->tables, name_table_key(kind, key));
}

static struct kept_table *add_table(struct kept_names *kept, struct name_table_head head)
{
	AUTO_FREE struct kept_table *table =
		kept->bytes < KEPT_BYTES_MAX ? calloc(1, sizeof(*table)) : NULL;

	if (!table || hashmap_put(&kept->tables, name_table_key(head.kind, head.key), table) < 0) {
		kept->left_out++;
		return NULL;
	}
	table->head = head;
	table->changed = kept->changed = true;
	kept->bytes += TABLE_COST;
	return TAKE(table);
}

struct kept_table *kept_table(struct kept_names *kept, struct name_table_head head, uint64_t time)
{
	struct kept_table *table =
		kept_find_table(kept, head.kind, head.key) ?: add_table(kept, head);

	if (!table)
		return NULL;
	if (head.kind == NAMES_OF_JIT)
		head.more |= table->head.more;
	if (head.more != table->head.more)
		table->changed = kept->changed = true;
	table->head = head;
	table->needed_at = MAX(table->needed_at, time);
	return table;
}

static struct kept_name *add_name(struct kept_names *kept, struct kept_table *table, uint64_t key,
				  const struct section_entry *entry)
{
	size_t length = strlen(entry->name), cost = length + NAME_COST;
	bool fits =
		kept->bytes + cost <= KEPT_BYTES_MAX && table->bytes + cost <= KEPT_BYTES_MAX / 4;
	AUTO_FREE struct kept_name *name = fits ? calloc(1, sizeof(*name) + length + 1) : NULL;

	if (!name || hashmap_put(&table->names, key, name) < 0) {
		kept->left_out++;
		return NULL;
	}
	name->entry = *entry;
	name->entry.name = memcpy(name->text, entry->name, length + 1);
	table->bytes += cost;
	kept->bytes += cost;
	kept->count++;
	return TAKE(name);
}

struct kept_name *kept_add(struct kept_names *kept, struct kept_table *table,
			   const struct section_entry *entry, uint64_t time)
{
	if (!table)
		return NULL;

	uint64_t key = hash_mix(entry->order) + entry->start;
	struct kept_name *name =
		hashmap_get(&table->names, key) ?: add_name(kept, table, key, entry);

	if (!name)
		return NULL;
	if (entry->since < name->entry.since) {
		name->entry.since = entry->since;
		name->written = false;
	}
	if (!name->written)
		table->changed = kept->changed = true;
	name->needed_at = MAX(name->needed_at, time);
	return name;
}

static struct kept_name *add_symbol(struct kept_names *kept, struct kept_table *table,
				    const struct symbols *symbols, const struct symbol *symbol,
				    uint64_t time)
{
	struct section_entry entry = { symbol->start, symbols_extent(symbols, symbol),
				       .open_ended = symbol->open_ended,
				       .name = symbols_name(symbols, symbol) };

	return kept_add(kept, table, &entry, time);
}

static uint64_t memo_key(uint64_t table_key, const struct touch *touch)
{
	return hash_mix(table_key + 2 * touch->position + touch->is_return);
}

void kept_add_symbols(struct kept_names *kept, struct kept_table *table,
		      const struct symbols *symbols, const struct touch *touch)
{
	const struct symbol *needed[2];
	size_t count = symbols_needed(symbols, touch->position, touch->is_return, needed);
	struct kept_name *name = NULL;

	for (size_t i = 0; i < count; i++)
		name = add_symbol(kept, table, symbols, needed[i], touch->last);
	if (!name || count != 1)
		return;

	uint64_t key = memo_key(table->head.key, touch);

	kept->memo[key >> (64 - KEPT_MEMO_BITS)] = (struct kept_memo){ key, name };
}

bool kept_repeat(struct kept_names *kept, uint64_t table_key, const struct touch *touch)
{
	uint64_t key = memo_key(table_key, touch);
	const struct kept_memo *memo = &kept->memo[key >> (64 - KEPT_MEMO_BITS)];

	if (memo->key != key || !memo->name)
		return false;
	memo->name->needed_at = MAX(memo->name->needed_at, touch->last);
	return true;
}

struct forgetting {
	struct kept_names *kept;
	struct kept_table *table;
	uint64_t before;
};

static bool keep_name(void *context, void *value)
{
	const struct forgetting *forgetting = context;
	struct kept_name *name = value;
	size_t cost = strlen(name->text) + NAME_COST;

	if (name->needed_at >= forgetting->before)
		return true;
	forgetting->table->bytes -= cost;
	forgetting->kept->bytes -= cost;
	forgetting->kept->count--;
	free(name);
	return false;
}

static bool keep_table(void *context, void *value)
{
	struct forgetting *forgetting = context;
	struct kept_table *table = forgetting->table = value;

	hashmap_filter(&table->names, keep_name, forgetting);
	if (table->names.count || table->needed_at >= forgetting->before)
		return true;
	forgetting->kept->bytes -= TABLE_COST;
	hashmap_done(&table->names);
	free(table);
	return false;
}

void kept_forget(struct kept_names *kept, uint64_t before)
{
	hashmap_filter(&kept->tables, keep_table, &(struct forgetting){ kept, NULL, before });
	memset(kept->memo, 0, sizeof(kept->memo));
	kept->changed = kept->shrunk = true;
}

static int compare_entries(const void *left, const void *right)
{
	const struct section_entry *const *a = left, *const *b = right;

	return ((*a)->start > (*b)->start) - ((*a)->start < (*b)->start);
}

static void write_table(struct buf *plain, struct kept_table *table, bool whole)
{
	const size_t pointer_size = sizeof(const struct section_entry *);
	AUTO_FREE const struct section_entry **entries =
		calloc(table->names.count + 1, pointer_size);
	size_t count = 0;

	plain->failed |= !entries;
	if (!entries)
		return;
	hashmap_for_each(slot, &table->names) {
		struct kept_name *name = slot->value;

		if (whole || !name->written)
			entries[count++] = &name->entry;
		name->written = true;
	}
	qsort(entries, count, pointer_size, compare_entries);
	section_add_table(plain, &table->head, entries, count);
	table->changed = false;
}

/* A checkpoint only appends what is new, until that has made the section half as large again. */
bool kept_update_section(struct kept_names *kept, bool last)
{
	AUTO(buf_done) struct buf plain = { 0 };
	bool whole = last || kept->shrunk ||
		     kept->section.size > kept->whole_size * 3 / 2 + SECTION_SLACK;

	if (!kept->changed && !last)
		return false;
	if (whole)
		buf_clear(&kept->section);
	hashmap_for_each(slot, &kept->tables)
		if (whole || ((const struct kept_table *)slot->value)->changed)
			write_table(&plain, slot->value, whole);
	if (plain.size || plain.failed)
		section_pack(&kept->section, &plain, last);
	kept->whole_size = whole ? kept->section.size : kept->whole_size;
	kept->changed = kept->shrunk = false;
	return true;
}

void kept_done(struct kept_names *kept)
{
	hashmap_for_each(slot, &kept->tables) {
		struct kept_table *table = slot->value;

		hashmap_for_each(entry, &table->names)
			free(entry->value);
		hashmap_done(&table->names);
		free(table);
	}
	hashmap_done(&kept->tables);
	buf_done(&kept->section);
}
