#include "common/image_id.h"

#include "common/hashmap.h"

#define MISC_BUILD_ID_SIZE 0x8000
#define UNKNOWN_MARK_SIZE (BUILD_ID_SIZE_MAX - sizeof(uint64_t))

const struct build_id build_id_unknown = { BUILD_ID_SIZE_MAX,
					   { [0 ... BUILD_ID_SIZE_MAX - 1] = 0xff } };

bool build_id_is_unknown(const struct build_id *id)
{
	return id->size && !memcmp(id->bytes, build_id_unknown.bytes, UNKNOWN_MARK_SIZE);
}

struct build_id build_id_of_inode(const union file_identity *file)
{
	struct build_id id = build_id_unknown;
	uint64_t hash = hash_fixed(HASH_FIXED_START, file, sizeof(*file));

	memcpy(id.bytes + UNKNOWN_MARK_SIZE, &hash, sizeof(hash));
	return id;
}

struct build_id build_id_make(const void *bytes, size_t size)
{
	struct build_id id = { (uint8_t)MIN(size, BUILD_ID_SIZE_MAX) };

	memcpy(id.bytes, bytes, id.size);
	return id;
}

struct build_id_text build_id_format(const struct build_id *id)
{
	static const char digits[] = "0123456789abcdef";
	struct build_id_text result = { 0 };

	for (size_t i = 0; i < id->size; i++) {
		result.text[2 * i] = digits[id->bytes[i] >> 4];
		result.text[2 * i + 1] = digits[id->bytes[i] & 15];
	}
	return result;
}

void build_id_add_entry(struct buf *out, const struct build_id *id, const char *path, bool kernel,
			bool as_record)
{
	struct {
		struct perf_event_header header;
		int32_t pid;
		uint8_t bytes[BUILD_ID_SIZE_MAX], size, reserved[3];
	} entry = { .pid = -1, .size = id->size };
	size_t length = strlen(path), size = sizeof(entry) + align_up(length + 1, 8);

	/* In the feature the path is padded; in a stream the record must be. */
	if (as_record)
		size = align_up(size, 8);
	entry.header = (struct perf_event_header){
		as_record ? RECORD_HEADER_BUILD_ID : 0,
		MISC_BUILD_ID_SIZE | (kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER),
		(uint16_t)size
	};
	memcpy(entry.bytes, id->bytes, id->size);
	buf_add(out, &entry, sizeof(entry));
	buf_add(out, path, length);
	buf_add_zeros(out, size - sizeof(entry) - length);
}

void mmap2_set_build_id(struct mmap2_record *record, const struct build_id *id)
{
	record->header.misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
	*mmap2_identity(record) = (union file_identity){ .build_id_size = id->size };
	memcpy(record->build_id, id->bytes, id->size);
}
