#include "recorder/profile/places.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "recorder/images/libdw.h"
#include "recorder/profile/demangle.h"

static const struct place_line nowhere = { "" };

void places_done(struct places *places)
{
	hashmap_for_each(slot, &places->images) {
		struct placed_image *image = slot->value;

		free(image->ref);
		free((void *)image->places);
		free(image->lines);
	}
	hashmap_done_with_values(&places->images);
	hashmap_done_with_values(&places->leaves);
	hashmap_done(&places->by_offset);
	hashmap_done(&places->fetched);
	debuginfod_done(&places->servers);
}

static void fetch(struct places *places, struct profile *profile, enum debuginfod_kind kind,
		  const struct build_id *id, const char *path)
{
	AUTO_CLOSE int fd = debuginfod_fetch(&places->servers, kind, id, path);

	if (fd < 0 && id->size)
		profile_warn(profile, "the %s of %s was not fetched: %s",
			     debuginfod_kind_names[kind], path,
			     fd == -ENOENT ? "no server has it" : strerror(-fd));
}

void places_fetch(struct places *places, struct profile *profile, const struct image_ref *ref)
{
	if (!places->servers.client || !image_path_is_file(ref->path) ||
	    hashmap_get(&places->fetched, image_ref_key(ref)))
		return;
	places->failed |= hashmap_put(&places->fetched, image_ref_key(ref), places) < 0;

	AUTO_CLOSE int fd = image_open(ref);
	struct build_id id;

	if (fd < 0) {
		fetch(places, profile, DEBUGINFOD_EXECUTABLE, &ref->id, ref->path);
		fd = image_open(ref);
	}
	if (fd < 0 || elf_build_id(fd, &id) < 0)
		return;

	AUTO_CLOSE int debug = image_open_dwarf(ref, fd);

	if (debug < 0) {
		fetch(places, profile, DEBUGINFOD_DEBUGINFO, &id, ref->path);
		debug = image_open_dwarf(ref, fd);
	}

	struct elf_supplement link = elf_supplement(debug);
	AUTO_CLOSE int supplement = *link.path ? image_open_supplement(debug, &link) : -1;

	if (*link.path && supplement < 0)
		fetch(places, profile, DEBUGINFOD_DEBUGINFO, &link.id, link.path);
}

static void open_image(struct placed_image *image)
{
	const char *path = image->ref->path;
	AUTO_CLOSE int fd =
		image_path_is_file(path) || !strcmp(path, VDSO_PATH) ? image_open(image->ref) : -1;
	AUTO(elf_headers_done) struct elf_headers headers = { 0 };
	struct stat status = { 0 }, original;

	image->range_count = 1;
	if (fd < 0 || elf_read_segments(fd, &headers) < 0)
		return;
	for (size_t i = 0; i < headers.segment_count && image->range_count < CODE_RANGES_MAX; i++) {
		const Elf64_Phdr *segment = &headers.segments[i];

		if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
			image->ranges[image->range_count++] =
				(struct code_range){ segment->p_vaddr, segment->p_filesz,
						     segment->p_offset };
	}
	image->is_copy = fstat(fd, &status) < 0 || stat(path, &original) < 0 ||
			 status.st_dev != original.st_dev || status.st_ino != original.st_ino;
	image->modified =
		(uint64_t)status.st_mtim.tv_sec * NS_PER_SEC + (uint64_t)status.st_mtim.tv_nsec;

	AUTO_CLOSE int debug = image_open_dwarf(image->ref, fd);

	image->has_dwarf = debug >= 0;
	elf_build_id(fd, &image->id);
}

static struct placed_image *get_image(struct places *places, struct profile *profile,
				      const struct image_ref *ref)
{
	struct placed_image *image =
		hashmap_get_or_add(&places->images, image_ref_key(ref), sizeof(*image));

	if (image && !image->ref && (image->ref = image_ref_copy(ref))) {
		image->id = ref->id;
		places_fetch(places, profile, ref);
		open_image(image);
	}
	places->failed |= !image || !image->ref;
	return image && image->ref ? image : NULL;
}

static uint32_t add_place(struct places *places, struct placed_image *image,
			  const struct code_range *range, uint64_t address, uint32_t function)
{
	uint64_t key = hash_mix((uintptr_t)image + ((uint64_t)function << 48)) + address;
	struct code_place *place;

	for (; (place = hashmap_get(&places->by_offset, key)); key++)
		if (place->image == image && place->address == address &&
		    place->label.function == function)
			return place->label.id;
	if (ARRAY_RESERVE(image->places, image->capacity, image->count + 1) == 0)
		place = (struct code_place *)labels_add_place(places->labels, function,
							      sizeof(*place));
	if (!place || hashmap_put(&places->by_offset, key, place) < 0) {
		places->failed = true;
		return function;
	}
	*place = (struct code_place){ place->label, image, range, address, &nowhere };
	image->places[image->count++] = place;
	image->is_read = false;
	return place->label.id;
}

uint32_t places_add(struct places *places, struct profile *profile, const struct image_ref *ref,
		    uint64_t offset, uint32_t function)
{
	struct placed_image *image = get_image(places, profile, ref);

	if (!image || (!image->has_dwarf && places->use != PLACES_ALL))
		return function;

	struct code_range *range = &image->ranges[image->range_count - 1];

	while (range > image->ranges && offset - range->offset >= range->size)
		range--;
	if (range == image->ranges)
		range->size = MAX(range->size, offset + 1);
	return add_place(places, image, range, offset - range->offset + range->address, function);
}

struct placed_image *places_image_at(struct places *places, const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return NULL;

	struct image_ref ref = { path, .file = { .major = major(status.st_dev),
						 .minor = minor(status.st_dev),
						 .inode = status.st_ino } };

	return get_image(places, NULL, &ref);
}

uint32_t places_add_address(struct places *places, struct placed_image *image, uint64_t address,
			    uint32_t function)
{
	for (size_t i = 1; image->has_dwarf && i < image->range_count; i++)
		if (address - image->ranges[i].address < image->ranges[i].size)
			return add_place(places, image, &image->ranges[i], address, function);
	return function;
}

static const char *keep_text(struct labels *labels, const char *text)
{
	uint32_t id = labels_add(labels, (struct label){ text });

	return labels->failed ? "" : label_at(labels, id)->name;
}

/* One file has one name, however the units spell it. Where a link makes .. lead elsewhere than it
 * reads, the real path is taken. */
static const char *keep_path(struct labels *labels, const char *path)
{
	AUTO(buf_done) struct buf plain = { 0 };
	size_t depth = 0; /* of the components that a .. can take back */

	for (const char *at = path; *(at += strspn(at, "/")); at += strcspn(at, "/")) {
		int length = (int)strcspn(at, "/");
		bool goes_up = length == 2 && !strncmp(at, "..", 2);

		if (goes_up && depth && !plain.failed) {
			plain.size = (size_t)((uint8_t *)memrchr(plain.data, '/', plain.size) -
					      plain.data);
			depth--;
		} else if (length > 1 || *at != '.') {
			buf_printf(&plain, "/%.*s", length, at);
			depth += !goes_up;
		}
	}

	const char *text = buf_text(&plain) + (*path != '/' && plain.size && !plain.failed);
	AUTO_FREE char *real = *path == '/' && strstr(path, "/../") ? realpath(path, NULL) : NULL;
	AUTO_FREE char *read = real ? realpath(text, NULL) : NULL;

	labels->failed |= plain.failed;
	return keep_text(labels, real && (!read || strcmp(real, read) != 0) ? real : text);
}

static uint32_t add_inlined(struct labels *labels, const char *symbol, const struct image_ref *ref)
{
	AUTO(buf_done) struct buf name = { 0 };
	AUTO_FREE char *file = strndup(ref->path, image_path_length(ref->path));

	demangle(&name, symbol);
	buf_printf(&name, INLINED_MARK);
	labels->failed |= name.failed || !file;
	return labels_add(labels, (struct label){ buf_text(&name), file });
}

/* The image's places are in the table's order. Most lines share their texts with others. */
static int take_table(struct labels *labels, struct placed_image *image,
		      const struct source_table *table)
{
	AUTO(hashmap_done) struct hashmap files = { 0 }, functions = { 0 };
	size_t count = source_line_count(table);
	AUTO_FREE struct place_line *lines = calloc(count + 1, sizeof(*lines));

	for (size_t i = 0; lines && i < count; i++) {
		const struct source_line *from = source_line_at(table, i);
		const struct place_line *same = hashmap_get(&files, from->file);

		lines[i] = (struct place_line){
			same ? same->file : keep_path(labels, source_text(table, from->file)),
			from->line, from->first_line
		};
		TRY(hashmap_put(&files, from->file, &lines[i]));
		if (!from->caller)
			continue;
		same = hashmap_get(&functions, from->function);
		lines[i].inlined =
			same ? same->inlined
			     : add_inlined(labels, source_text(table, from->function), image->ref);
		lines[i].caller = &lines[from->caller];
		TRY(hashmap_put(&functions, from->function, &lines[i]));
	}
	if (!lines || labels->failed)
		return -ENOMEM;
	for (size_t i = 0; i < image->count; i++)
		image->places[i]->line = &lines[i];
	image->lines = TAKE(lines);
	return 0;
}

static int compare_places(const void *left, const void *right)
{
	const struct code_place *a = *(void *const *)left, *b = *(void *const *)right;

	return (a->address > b->address) - (a->address < b->address);
}

int places_read_image(struct places *places, struct placed_image *image,
		      struct source_limits limits, struct error *err)
{
	if (image->is_read || !image->has_dwarf || !image->count)
		return 0;
	image->is_read = true;
	for (size_t i = 0; i < image->count; i++)
		image->places[i]->line = &nowhere;
	free(TAKE(image->lines));
	TRY(libdw_load(err));

	AUTO_CLOSE int fd = image_open(image->ref);
	AUTO_CLOSE int debug = fd < 0 ? fd : image_open_dwarf(image->ref, fd);

	if (debug < 0)
		return error_set(err, -debug, "it cannot be opened again");

	struct elf_supplement link = elf_supplement(debug);
	AUTO_CLOSE int supplement = *link.path ? image_open_supplement(debug, &link) : -1;
	AUTO_FREE uint64_t *addresses = calloc(image->count, sizeof(*addresses));
	AUTO(source_table_done) struct source_table table = { 0 };

	if (*link.path && supplement < 0)
		return error_plain(
			err, ENOENT,
			"part of its DWARF is in %s, which is missing or of another build",
			link.path);
	if (!addresses)
		return error_no_memory(err);
	qsort((void *)image->places, image->count, sizeof(void *), compare_places);
	for (size_t i = 0; i < image->count; i++)
		addresses[i] = image->places[i]->address;
	TRY(source_read(&(struct source_query){ debug, supplement, addresses, image->count },
			limits, &table, err));
	if (table.missing)
		image->missing = keep_text(places->labels, source_text(&table, table.missing));
	return take_table(places->labels, image, &table) < 0 ? error_no_memory(err) : 0;
}

int places_read(struct places *places, struct profile *profile)
{
	hashmap_for_each(slot, &places->images) {
		struct placed_image *image = slot->value;
		struct error err = { 0 };
		int rc = image->ref ? places_read_image(places, image, places->limits, &err)
				    : -ENOMEM;

		if (rc == -ENOMEM)
			return rc;
		if (rc < 0)
			profile_warn(profile,
				     "%s has no lines or inlined functions here, since %s%s",
				     image->ref->path, err.message,
				     rc == -ETIMEDOUT || rc == -EFBIG
					     ? "; lrec profile --dwarf-limit allows more"
					     : "");
		if (image->missing)
			profile_warn(
				profile,
				"%s lacks inlined functions here, since its split DWARF, such as "
				"%s, is missing or of another build; a .dwp file needs libdw 0.191",
				image->ref->path, TAKE(image->missing));
	}
	return profile->warnings.failed ? -ENOMEM : 0;
}
