#include "recorder/images/catalog.h"

#include <sys/utsname.h>

#include "common/feature_parse.h"

void image_catalog_done(struct image_catalog *catalog)
{
	hashmap_done_with_values(&catalog->ids);
}

/* The last entry for a path stands, as in perf. */
static int read_entries(struct image_catalog *catalog, struct feature_cursor cursor)
{
	for (struct feature_build_id entry; feature_take_build_id(&cursor, &entry);) {
		struct build_id *id =
			hashmap_get_or_add(&catalog->ids, image_path_key(entry.path), sizeof(*id));

		if (!id)
			return -ENOMEM;
		*id = build_id_make(entry.id, entry.size);
	}
	return 0;
}

int image_catalog_read_features(struct image_catalog *catalog, const struct features *features)
{
	const char *release = features_string(features, FEATURE_OSRELEASE);
	struct utsname host;

	catalog->same_kernel = release && uname(&host) == 0 && !strcmp(release, host.release);
	return read_entries(catalog, feature_cursor(features, FEATURE_BUILD_ID));
}

int image_catalog_read_record(struct image_catalog *catalog, const struct perf_event_header *record)
{
	return read_entries(catalog,
			    (struct feature_cursor){ (const uint8_t *)record, record->size });
}

struct build_id image_catalog_id(const struct image_catalog *catalog, const char *path)
{
	const struct build_id *id = hashmap_get(&catalog->ids, image_path_key(path));

	return id ? *id : (struct build_id){ 0 };
}

struct image_ref image_catalog_ref(const struct image_catalog *catalog, const char *path,
				   uint16_t misc, const union file_identity *identity)
{
	struct image_ref ref = image_ref_make(path, misc, identity);

	if (!ref.id.size && !(ref.file.checksum & CHECKSUM_LACKS_ID))
		ref.id = image_catalog_id(catalog, path);
	ref.mapped_by = catalog->written_at;
	ref.cache = catalog->cache;
	ref.same_kernel = catalog->same_kernel;
	return ref;
}
