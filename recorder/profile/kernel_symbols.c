#include "recorder/profile/kernel_symbols.h"

#include <string.h>

#include "common/shortage.h"
#include "recorder/images/elf_file.h"
#include "recorder/images/id_cache.h"
#include "recorder/symbols/kallsyms.h"

#define SMALLEST_PAGE 4096 /* a module starts on a page */

struct module_symbols {
	struct symbols table;
	uint64_t lowest;
};

struct kallsyms {
	struct symbols core;
	struct hashmap modules; /* by the hash of a name */
	uint64_t text, stext;   /* 0 if the addresses are hidden */
	uint32_t lines;
	struct build_id id; /* of the running kernel, in its list */
	bool read, failed;
};

static struct symbols *module_table(struct kallsyms *list, const char *name, uint64_t address)
{
	uint64_t key = hash_bytes(name, strlen(name));
	struct module_symbols *module = hashmap_get(&list->modules, key);

	if (!module) {
		module = hashmap_get_or_add(&list->modules, key, sizeof(*module));
		if (!module) {
			list->failed = true;
			return NULL;
		}
		module->lowest = address;
	}
	module->lowest = MIN(module->lowest, address);
	return &module->table;
}

static void take_line(void *context, char *text)
{
	struct kallsyms *list = context;
	struct kallsyms_line line;

	if (!kallsyms_parse(text, ++list->lines, &line))
		return;

	uint64_t address = line.symbol.start;
	struct symbols *table =
		line.module ? module_table(list, line.module, address) : &list->core;

	if (!line.module && !strcmp(line.name, "_text"))
		list->text = address;
	if (!line.module && !strcmp(line.name, "_stext"))
		list->stext = address;
	if (table)
		symbols_add(table, line.symbol, line.name);
}

static struct kallsyms *get_list(struct kernel_symbols *symbols, const char *path)
{
	uint64_t key = hash_bytes(path, strlen(path));
	struct kallsyms *list = hashmap_get(&symbols->lists, key);

	if (list)
		return list;
	list = hashmap_get_or_add(&symbols->lists, key, sizeof(*list));
	if (!list) {
		symbols->failed = true;
		return NULL;
	}
	if (!strcmp(path, KALLSYMS_PATH))
		elf_kernel_build_id(&list->id);
	return list;
}

/* Gives NULL unless the list has addresses. */
static const struct kallsyms *read_list(struct kernel_symbols *symbols, const char *path)
{
	struct kallsyms *list = *path ? get_list(symbols, path) : NULL;

	if (list && !list->read) {
		list->read = true;
		lines_read(path, take_line, list);
		symbols_sort(&list->core);
		symbols->failed |= list->failed || list->core.failed;
		hashmap_for_each(slot, &list->modules) {
			struct module_symbols *module = slot->value;

			symbols_sort(&module->table);
			symbols->failed |= module->table.failed;
		}
	}
	return list && list->core.count ? list : NULL;
}

/* KASLR moves the whole kernel by one distance. */
static enum unknown_cause find_in_core(const struct kallsyms *list,
				       const struct kernel_identity *kernel, uint64_t address,
				       const char **ret)
{
	uint64_t text = kernel->from_stext ? list->stext : list->text;

	/* With no build id, only the same address shows that this is the same kernel. */
	if (!text || (!kernel->id.size && text != kernel->text))
		return UNKNOWN_OTHER_BUILD;
	*ret = symbols_find(&list->core, address - kernel->text + text);
	return *ret ? KNOWN : UNKNOWN_UNMAPPED;
}

static bool is_loaded_build(const struct kernel_module *module)
{
	AUTO_FREE char *name = strndup(module->name + 1, strlen(module->name) - 2);
	struct build_id id;

	if (!name)
		shortage_note(-ENOMEM);
	return name && elf_module_build_id(name, &id) == 0 && build_id_equal(&id, &module->id);
}

/* A module is laid out anew each time it is loaded, so only a list of the same load will do. */
static enum unknown_cause find_in_module(const struct kallsyms *list,
					 const struct kernel_module *module, uint64_t address,
					 const char **ret)
{
	const struct module_symbols *found =
		hashmap_get(&list->modules, hash_bytes(module->name, strlen(module->name)));

	if (!found || found->lowest - module->start >= SMALLEST_PAGE ||
	    (list->id.size && module->id.size && !is_loaded_build(module)))
		return UNKNOWN_OTHER_BUILD;
	*ret = symbols_find(&found->table, address);
	return *ret ? KNOWN : UNKNOWN_STRIPPED;
}

static bool is_running(struct kernel_symbols *symbols, const struct kernel_identity *kernel)
{
	const struct kallsyms *live = get_list(symbols, KALLSYMS_PATH);

	if (!live || !kernel->id.size)
		return kernel->same_release;
	return build_id_equal(&live->id, &kernel->id);
}

enum unknown_cause kernel_symbols_find(struct kernel_symbols *symbols,
				       const struct kernel_identity *kernel,
				       const struct kernel_module *module, uint64_t address,
				       const char **ret)
{
	if (!kernel->text)
		return UNKNOWN_KERNEL_HIDDEN;

	struct id_cache_path path =
		id_cache_path(symbols->cache ?: "", &kernel->id, CACHE_KALLSYMS);
	bool running = is_running(symbols, kernel);
	const char *live = running ? KALLSYMS_PATH : "";
	const char *copy = symbols->cache && kernel->id.size ? path.text : "";
	/* The copy is much faster to read, but its modules may be those of an earlier boot. */
	const struct kallsyms *list = read_list(symbols, module ? live : copy)
					      ?: read_list(symbols, module ? copy : live);

	if (!list)
		return running ? UNKNOWN_KERNEL_HIDDEN : UNKNOWN_OTHER_BUILD;
	return module ? find_in_module(list, module, address, ret)
		      : find_in_core(list, kernel, address, ret);
}

void kernel_symbols_done(struct kernel_symbols *symbols)
{
	hashmap_for_each(slot, &symbols->lists) {
		struct kallsyms *list = slot->value;

		hashmap_for_each(entry, &list->modules) {
			symbols_done(&((struct module_symbols *)entry->value)->table);
			free(entry->value);
		}
		hashmap_done(&list->modules);
		symbols_done(&list->core);
		free(list);
	}
	hashmap_done(&symbols->lists);
}
