#include "recorder/commands/gate/function_finder.h"

#include "recorder/commands/gate/region.h"
#include "recorder/profile/demangle.h"
#include "recorder/symbols/elf_symbols.h"
#include "recorder/tasks/synth.h"

void function_finder_done(struct function_finder *finder)
{
	hashmap_done_with_values(&finder->images);
	free(TAKE(finder->found));
}

static int add_entry(const struct function_finder *finder, struct function_places *places,
		     uint64_t entry, struct error *err)
{
	if (places->count < FUNCTION_COPIES_MOST) {
		places->entries[places->count++] = entry;
		return 0;
	}

	int rc = error_plain(err, E2BIG, "counters can follow %d copies of %s, and there are more",
			     FUNCTION_COPIES_MOST, finder->wanted);

	error_hint(err, "name a function that calls it, or use --source valgrind");
	return rc;
}

/* The places are offsets in the file. One that cannot be read has none. */
static int search_image(struct function_finder *finder, const struct image_ref *ref,
			struct function_places *ret, struct error *err)
{
	AUTO_CLOSE int fd = image_open(ref);
	AUTO(buf_done) struct buf name = { 0 };
	struct symbols symbols = { 0 };
	int rc = 0;

	if (fd >= 0)
		elf_symbols_read(&symbols, fd, ref);
	for (size_t i = 0; i < symbols.sorted && rc == 0; i++) {
		const struct symbol *symbol = &symbols.items[i];
		uint64_t offset = symbol->start;

		buf_clear(&name);
		demangle(&name, (const char *)symbols.names.data + symbol->name);
		if (region_is_function("_dl_debug_state", buf_text(&name)))
			ret->loader = offset;
		if (offset && region_is_function(finder->wanted, buf_text(&name)))
			rc = region_note_function(&finder->found, buf_text(&name), err)
				     ?: add_entry(finder, ret, offset, err);
	}
	symbols_done(&symbols);
	return name.failed || symbols.failed ? error_no_memory(err) : rc;
}

static int search_mapping(struct function_finder *finder, const struct mmap2_record *mapping,
			  struct function_places *places, struct error *err)
{
	struct image_ref ref = image_ref_of_record(mapping);
	const struct function_places *offsets = hashmap_get(&finder->images, image_ref_key(&ref));

	if (!image_path_is_file(ref.path))
		return 0;
	if (!offsets) {
		AUTO_FREE struct function_places *fresh = calloc(1, sizeof(*fresh));

		if (!fresh)
			return error_no_memory(err);
		TRY(search_image(finder, &ref, fresh, err));
		if (hashmap_put(&finder->images, image_ref_key(&ref), fresh) < 0)
			return error_no_memory(err);
		offsets = TAKE(fresh);
	}

	uint64_t shift = mapping->start - mapping->offset;

	if (offsets->loader && offsets->loader - mapping->offset < mapping->length)
		places->loader = offsets->loader + shift;
	for (size_t i = 0; i < offsets->count; i++)
		if (offsets->entries[i] - mapping->offset < mapping->length)
			TRY(add_entry(finder, places, offsets->entries[i] + shift, err));
	return 0;
}

int function_find(struct function_finder *finder, pid_t tid, struct function_places *ret,
		  struct error *err)
{
	static const struct schema_event no_trailer;
	AUTO(synth_done) struct synth synth = { &no_trailer };

	*ret = (struct function_places){ 0 };
	synth_mappings(&synth, tid, tid);
	if (synth.out.failed)
		return error_no_memory(err);
	record_for_each(record, synth.out.data, synth.out.size)
		TRY(search_mapping(finder, (const struct mmap2_record *)record, ret, err));
	return 0;
}
