#include "recorder/profile/resolver.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/appendix.h"
#include "recorder/images/id_cache.h"
#include "recorder/profile/demangle.h"
#include "recorder/symbols/elf_symbols.h"

#define KERNEL_NAME "[kernel]"
#define MODULE_NAME_SIZE 64

struct named_code {
	struct symbols symbols;
	int rc; /* of reading it */
	const struct profile *warned;
	char path[];
};

void resolver_init(struct resolver *resolver, struct labels *labels, const char *cache)
{
	*resolver =
		(struct resolver){ labels, .places = { labels, .limits = SOURCE_LIMITS_DEFAULT } };
	resolver->catalog.cache = id_cache_folder(&resolver->cache, cache);
	resolver->failed = resolver->cache.failed;
	resolver->kernel_symbols.cache = resolver->catalog.cache;
}

const char *resolver_cache(struct resolver *resolver)
{
	return resolver->catalog.cache;
}

static void forget_capture(struct resolver *resolver)
{
	image_catalog_done(&resolver->catalog);
	embedded_names_done(&resolver->embedded);
	space_release(&resolver->pool, &resolver->modules);
	space_release(&resolver->pool, &resolver->kernel_code);
	resolver->kernel = (struct kernel_identity){ 0 };
	resolver->kernel_mapped = false;
}

void resolver_done(struct resolver *resolver)
{
	forget_capture(resolver);
	hashmap_for_each(slot, &resolver->images) {
		symbols_done(&((struct named_code *)slot->value)->symbols);
		free(slot->value);
	}
	hashmap_done(&resolver->images);
	hashmap_done(&resolver->pool.files);
	places_done(&resolver->places);
	jit_maps_done(&resolver->jit_maps);
	kernel_symbols_done(&resolver->kernel_symbols);
	buf_done(&resolver->cache);
	buf_done(&resolver->name);
}

static void note_listed_ids(struct resolver *resolver, int rc)
{
	struct build_id kernel = image_catalog_id(&resolver->catalog, KERNEL_PATH);

	resolver->failed |= rc < 0;
	if (kernel.size)
		resolver->kernel.id = kernel;
}

void resolver_begin(struct resolver *resolver, struct profile *profile,
		    const struct features *features, uint64_t written_at)
{
	forget_capture(resolver);
	resolver->profile = profile;
	resolver->catalog.written_at = written_at;
	note_listed_ids(resolver, image_catalog_read_features(&resolver->catalog, features));
	resolver->kernel.same_release = resolver->catalog.same_kernel;
	resolver->has_exact_times = !features_version_has(features, "compact");
	jit_maps_begin(&resolver->jit_maps, profile, features, written_at);

	int rc = embedded_names_read(&resolver->embedded,
				     appendix_cursor(features, APPENDIX_SYMBOLS));

	resolver->failed |= rc == -ENOMEM;
	if (rc == -EBADMSG)
		profile_warn(profile,
			     "the names that a capture carries are damaged, and are not used");
}

static void map_kernel(struct resolver *resolver, const struct perf_event_header *record)
{
	const struct mmap_record *first = (const void *)record;
	const struct mmap2_record *second = (const void *)record;
	const char *path = record->type == PERF_RECORD_MMAP ? first->path : second->path;

	if (strncmp(path, KERNEL_PATH, strlen(KERNEL_PATH)) != 0) {
		space_map(&resolver->pool, &resolver->modules, record, 0);
		return;
	}
	resolver->kernel_mapped = true;
	resolver->kernel.text = first->offset;
	resolver->kernel.from_stext = !strcmp(path + strlen(KERNEL_PATH), "_stext");
	if (record->type == PERF_RECORD_MMAP2 && (record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID))
		resolver->kernel.id = image_ref_of_record(second).id;
}

static void map_kernel_code(struct resolver *resolver, const struct ksymbol_record *symbol)
{
	struct mmap_record head = { { PERF_RECORD_MMAP },
				    .start = symbol->address,
				    .length = symbol->length };
	struct buf *record = &resolver->name;

	buf_clear(record);
	buf_add(record, &head, sizeof(head));
	buf_printf(record, "%s",
		   symbol->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER ? "" : symbol->name);
	resolver->failed |= record->failed;
	if (!record->failed)
		space_map(&resolver->pool, &resolver->kernel_code, record_at(record->data, 0), 0);
}

bool resolver_apply(struct resolver *resolver, const struct schema_event *event,
		    const struct perf_event_header *record)
{
	bool is_mapping = record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;

	if (record->type == RECORD_HEADER_BUILD_ID)
		note_listed_ids(resolver, image_catalog_read_record(&resolver->catalog, record));
	else if (record->type == PERF_RECORD_KSYMBOL && record_is_whole(event, record))
		map_kernel_code(resolver, (const void *)record);
	else if (is_mapping && record_is_whole(event, record) &&
		 (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL)
		map_kernel(resolver, record);
	else
		return false;
	resolver->failed |= resolver->pool.failed;
	return true;
}

/* `label.name` is a symbol, or NULL if it is unknown. */
static uint32_t add_function(struct resolver *resolver, struct label label)
{
	buf_clear(&resolver->name);
	if (!demangle(&resolver->name, label.name ?: UNKNOWN_NAME))
		profile_warn(resolver->profile, "C++ and Rust names are shown mangled, since lrec "
						"was built without libiberty");
	resolver->failed |= resolver->name.failed;
	label.name = buf_text(&resolver->name);
	return labels_add(resolver->labels, label);
}

static uint32_t add_address(struct resolver *resolver, uint64_t address, bool kernel)
{
	char name[32];

	(void)snprintf(name, sizeof(name), "0x%" PRIx64, address);
	return labels_add(resolver->labels, (struct label){ name, kernel ? KERNEL_NAME : "",
							    UNKNOWN_NO_SIDEBAND, kernel });
}

static struct image_ref image_of(const struct resolver *resolver, const struct mapping *mapping)
{
	return image_catalog_ref(&resolver->catalog, mapping->file->path, mapping->misc,
				 &mapping->file->identity);
}

static struct named_code *add_code(struct resolver *resolver, uint64_t key, const char *path)
{
	size_t length = image_path_length(path);
	AUTO_FREE struct named_code *code = calloc(1, sizeof(*code) + length + 1);

	if (!code || hashmap_put(&resolver->images, key, code) < 0) {
		resolver->failed = true;
		return NULL;
	}
	memcpy(code->path, path, length);
	return TAKE(code);
}

static void warn_other_build(struct resolver *resolver, const char *path, const struct build_id *id)
{
	if (build_id_is_unknown(id))
		profile_warn(resolver->profile,
			     "%s was replaced or gone before the recorder could tell which build "
			     "ran, so its functions are unknown",
			     path);
	else if (id->size)
		profile_warn(resolver->profile,
			     "%s here is not the one that ran, whose build id is %s, so its "
			     "functions are unknown",
			     path, build_id_format(id).text);
	else
		profile_warn(resolver->profile,
			     "%s here may not be the one that ran, and the capture has no build id "
			     "for it, so its functions are unknown",
			     path);
}

static const struct named_code *get_image(struct resolver *resolver, const struct mapping *mapping,
					  bool is_embedded)
{
	struct image_ref ref = image_of(resolver, mapping);
	uint64_t key = image_ref_key(&ref) + (!ref.id.size && ref.same_kernel);
	struct named_code *code = hashmap_get(&resolver->images, key);

	if (!code && (code = add_code(resolver, key, ref.path))) {
		places_fetch(&resolver->places, resolver->profile, &ref);

		AUTO_CLOSE int fd = image_open(&ref);

		code->rc = fd < 0 ? fd : elf_symbols_read(&code->symbols, fd, &ref);
		resolver->failed |= code->symbols.failed || resolver->places.failed;
	}
	if (code && code->rc == -ESTALE && !is_embedded && code->warned != resolver->profile) {
		warn_other_build(resolver, code->path, &ref.id);
		code->warned = resolver->profile;
	}
	return code;
}

/* Until resolve_jit() names it. */
static uint32_t add_generated(struct resolver *resolver)
{
	return add_function(resolver, (struct label){ NULL, JIT_NAME, UNKNOWN_NO_JIT_MAP });
}

/* A compact file's samples have only the time of their interval. */
static struct code_match find_timed(struct resolver *resolver, const struct name_table *table,
				    uint64_t address)
{
	struct code_match match = code_list_find(&table->code, address, UINT64_MAX);

	if (!match.reused)
		return match;
	resolver->went_by_time |= resolver->has_exact_times;
	return resolver->has_exact_times ? code_list_find(&table->code, address, resolver->time)
					 : (struct code_match){ .reused = true };
}

bool resolve_embedded_jit(struct resolver *resolver, uint32_t pid, uint64_t address, uint32_t *ret)
{
	const struct name_table *table = embedded_table(&resolver->embedded, NAMES_OF_JIT, pid);

	if (!table)
		return false;

	struct code_match match = find_timed(resolver, table, address);

	if (match.name || (match.reused && !resolver->has_exact_times))
		*ret = add_function(resolver,
				    (struct label){ match.name, JIT_NAME,
						    match.name ? KNOWN : UNKNOWN_REUSED });
	return table->more;
}

bool resolve_jit(struct resolver *resolver, uint32_t pid, uint64_t born_at, uint64_t address,
		 uint32_t *ret, bool *ret_reused)
{
	const struct code_list *map = jit_maps_get(&resolver->jit_maps, pid, born_at);
	struct code_match match = map ? code_list_find(map, address, 0) : (struct code_match){ 0 };

	resolver->failed |= resolver->jit_maps.failed;
	*ret_reused = match.reused;
	if (match.name)
		*ret = add_function(resolver, (struct label){ match.name, JIT_NAME });
	return match.name;
}

bool resolver_has_jit_map(struct resolver *resolver, const struct process *process)
{
	uint32_t pid = process->leader.tid;
	const struct name_table *table = embedded_table(&resolver->embedded, NAMES_OF_JIT, pid);

	if (table && table->more)
		return table->more & JIT_HAS_MAP;
	return jit_maps_get(&resolver->jit_maps, pid, process->leader.born_at);
}

static const char *find_name(const struct symbols *symbols, uint64_t offset, bool is_return)
{
	return (is_return ? symbols_find_caller : symbols_find)(symbols, offset);
}

/* By what the mapping itself says: the id that is listed for its path may be another image's. */
static const struct name_table *embedded_image(const struct resolver *resolver,
					       const struct mapping *mapping)
{
	struct image_ref ref =
		image_ref_make(mapping->file->path, mapping->misc, &mapping->file->identity);

	return resolver->embedded.tables.count ? embedded_table(&resolver->embedded, NAMES_OF_IMAGE,
								section_image_key(&ref))
					       : NULL;
}

/* Some runtimes keep their code in a file. */
static bool is_embedded_jit_code(const struct resolver *resolver, const struct process *process,
				 uint64_t address)
{
	const struct name_table *table =
		embedded_table(&resolver->embedded, NAMES_OF_JIT, process->leader.tid);

	return table && code_list_find(&table->code, address, UINT64_MAX).name;
}

static uint32_t add_in_file(struct resolver *resolver, const char *name, const char *path)
{
	AUTO_FREE char *file = strndup(path, image_path_length(path));

	resolver->failed |= !file;
	return add_function(resolver,
			    (struct label){ name, file, name ? KNOWN : UNKNOWN_STRIPPED });
}

uint32_t resolve_user(struct resolver *resolver, const struct process *process, uint64_t address,
		      bool is_return)
{
	if (!process || !process->space)
		return add_address(resolver, address, false);

	const struct mapping *mapping = space_find(process->space, address - is_return);

	if (!mapping)
		return add_function(resolver, (struct label){ .unknown = UNKNOWN_UNMAPPED });

	const char *path = mapping->file->path;

	if (mapping->file->anonymous || !strncmp(path, "[anon:", strlen("[anon:")))
		return add_generated(resolver);
	/* The vDSO of a 32-bit program is not lrec's. */
	if (*path != '/' && (strcmp(path, VDSO_PATH) != 0 || mapping->end <= UINT32_MAX))
		return add_function(resolver, (struct label){ NULL, path, UNKNOWN_STRIPPED });

	uint64_t offset = address - mapping->start + mapping->offset;
	const struct name_table *own = embedded_image(resolver, mapping);
	const char *name = own ? find_name(&own->symbols, offset, is_return) : NULL;

	if (name)
		return add_in_file(resolver, name, path);
	if (!own && is_embedded_jit_code(resolver, process, address - is_return))
		return add_generated(resolver);

	/* This host may have a debug file that the recorder's lacked. */
	const struct named_code *code = get_image(resolver, mapping, own);

	if (!code)
		return 0;
	if (own && code->rc)
		return add_in_file(resolver, NULL, path);
	if (code->rc == -ENOEXEC || (code->rc && !strncmp(path, "/memfd:", strlen("/memfd:"))))
		return add_generated(resolver);

	struct label label = { find_name(&code->symbols, offset, is_return), code->path };

	if (code->rc)
		label.unknown = code->rc == -ESTALE ? UNKNOWN_OTHER_BUILD : UNKNOWN_NO_FILE;
	else if (!label.name)
		label.unknown = UNKNOWN_STRIPPED;
	return add_function(resolver, label);
}

/* A mapping gives a module's file, as in /lib/modules/.../a-b.ko.xz, or its name in brackets. */
static void name_module(const char *path, char name[static MODULE_NAME_SIZE])
{
	const char *tail = path_tail(path) + (*path == '[');

	(void)snprintf(name, MODULE_NAME_SIZE, "[%.*s]",
		       (int)MIN(strcspn(tail, ".]"), MODULE_NAME_SIZE - 3), tail);
	for (char *dash = name; (dash = strchr(dash, '-'));)
		*dash = '_';
}

/* Returns whether the capture's own names settle it. */
static bool resolve_embedded_kernel(struct resolver *resolver, uint64_t address, uint32_t *ret)
{
	const struct name_table *core = embedded_table(&resolver->embedded, NAMES_OF_KERNEL, 0);
	const struct name_table *modules = embedded_table(&resolver->embedded, NAMES_OF_MODULES, 0);
	struct label label = { core ? symbols_find(&core->symbols, address) : NULL, KERNEL_NAME,
			       .kernel = true };
	struct code_match match = modules && !label.name ? find_timed(resolver, modules, address)
							 : (struct code_match){ 0 };
	AUTO_FREE char *both = match.name ? strdup(match.name) : NULL;
	char *module = both;

	resolver->failed |= match.name && !both;
	if (both) {
		label.name = strsep(&module, "\t");
		label.detail = module ?: KERNEL_NAME;
	} else if (match.reused) {
		label.unknown = UNKNOWN_REUSED;
	} else if (!label.name) {
		return false;
	}
	*ret = add_function(resolver, label);
	return true;
}

uint32_t resolve_kernel(struct resolver *resolver, uint64_t address)
{
	const struct mapping *mapping = space_find(resolver->kernel_code, address);
	struct label label = { .detail = KERNEL_NAME, .kernel = true };
	char name[MODULE_NAME_SIZE];
	struct kernel_module module = { name };
	uint32_t id;

	if (mapping && *mapping->file->path) {
		label.name = mapping->file->path;
		return add_function(resolver, label);
	}
	if (resolve_embedded_kernel(resolver, address, &id))
		return id;
	if (!resolver->kernel_mapped)
		return add_address(resolver, address, true);
	mapping = space_find(resolver->modules, address);
	if (mapping) {
		name_module(mapping->file->path, name);
		label.detail = name;
		module.start = mapping->start;
		module.id = image_of(resolver, mapping).id;
	}
	label.unknown = kernel_symbols_find(&resolver->kernel_symbols, &resolver->kernel,
					    mapping ? &module : NULL, address, &label.name);
	resolver->failed |= resolver->kernel_symbols.failed;
	if (label.unknown == UNKNOWN_OTHER_BUILD)
		warn_other_build(resolver, label.detail,
				 mapping ? &module.id : &resolver->kernel.id);
	return add_function(resolver, label);
}

static uint32_t add_place(struct resolver *resolver, const struct image_ref *ref, uint64_t offset,
			  uint32_t function)
{
	uint32_t place = places_add(&resolver->places, resolver->profile, ref, offset, function);

	resolver->failed |= resolver->places.failed;
	return place;
}

uint32_t resolve_user_place(struct resolver *resolver, const struct process *process,
			    uint64_t address, uint32_t function)
{
	const struct mapping *mapping = process ? space_find(process->space, address) : NULL;

	if (!mapping)
		return function;

	struct image_ref ref = image_of(resolver, mapping);

	return add_place(resolver, &ref, address - mapping->start + mapping->offset, function);
}

/* By offset, which is the same in every boot and does not give away where the kernel lies. */
uint32_t resolve_kernel_place(struct resolver *resolver, uint64_t address, uint32_t function)
{
	const struct mapping *module = space_find(resolver->modules, address);
	uint64_t start = module ? module->start : resolver->kernel.text;
	struct image_ref ref = { label_at(resolver->labels, function)->detail,
				 module ? image_of(resolver, module).id : resolver->kernel.id };

	if (!start || address < start || space_find(resolver->kernel_code, address) ||
	    resolver->places.use != PLACES_ALL)
		return function;
	return add_place(resolver, &ref, address - start, function);
}
