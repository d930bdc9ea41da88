#include "recorder/profile/resolver.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
	*resolver = (struct resolver){ labels };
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
	if (build_id_equal(id, &build_id_unknown))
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

static const struct named_code *get_image(struct resolver *resolver, const struct mapping *mapping)
{
	struct image_ref ref = image_of(resolver, mapping);
	uint64_t key = image_ref_key(&ref) + (!ref.id.size && ref.same_kernel);
	struct named_code *code = hashmap_get(&resolver->images, key);

	if (!code && (code = add_code(resolver, key, ref.path))) {
		AUTO_CLOSE int fd = image_open(&ref);

		code->rc = fd < 0 ? fd : elf_symbols_read(&code->symbols, fd, &ref);
		resolver->failed |= code->symbols.failed;
	}
	if (code && code->rc == -ESTALE && code->warned != resolver->profile) {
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

bool resolve_jit(struct resolver *resolver, uint32_t pid, uint64_t address, uint32_t *ret,
		 bool *ret_reused)
{
	const struct jit_map *map = jit_maps_get(&resolver->jit_maps, pid, resolver->profile);
	const char *name = map ? jit_map_find(map, address, ret_reused) : NULL;

	resolver->failed |= resolver->jit_maps.failed;
	if (name)
		*ret = add_function(resolver, (struct label){ name, JIT_NAME });
	return name;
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

	const struct named_code *code = get_image(resolver, mapping);

	if (!code)
		return 0;
	if (code->rc == -ENOEXEC || (code->rc && !strncmp(path, "/memfd:", strlen("/memfd:"))))
		return add_generated(resolver);

	uint64_t offset = address - mapping->start + mapping->offset;
	struct label label = {
		(is_return ? symbols_find_caller : symbols_find)(&code->symbols, offset), code->path
	};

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

uint32_t resolve_kernel(struct resolver *resolver, uint64_t address)
{
	const struct mapping *mapping = space_find(resolver->kernel_code, address);
	struct label label = { .detail = KERNEL_NAME, .kernel = true };
	char name[MODULE_NAME_SIZE];
	struct kernel_module module = { name };

	if (mapping && *mapping->file->path) {
		label.name = mapping->file->path;
		return add_function(resolver, label);
	}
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
