/* common/image_id.h: how a capture names an image, which is a file that code is mapped from. */
#pragma once
#include <string.h>

#include "common/buf.h"
#include "common/format.h"

/* Longer ids are cut to this size, as perf cuts them. The unused bytes are 0. */
struct build_id {
	uint8_t size;
	uint8_t bytes[BUILD_ID_SIZE_MAX];
};

struct build_id_text {
	char text[2 * BUILD_ID_SIZE_MAX + 1];
};

/* Given to a mapping whose image could not be told from another. No file has it, so readers show
 * no names rather than those of whatever is at the path. */
extern const struct build_id build_id_unknown;

/* True of that, and of what build_id_of_inode() gives. */
bool build_id_is_unknown(const struct build_id *id);

struct build_id build_id_make(const void *bytes, size_t size);
struct build_id_text build_id_format(const struct build_id *id);

static inline bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
	/* Older captures pad a short id to the full size. */
	return !a->size == !b->size && !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

/* Appends an entry of FEATURE_BUILD_ID, or with `as_record` a HEADER_BUILD_ID record. */
void build_id_add_entry(struct buf *out, const struct build_id *id, const char *path, bool kernel,
			bool as_record);

/* What an MMAP2 record says of a file, byte for byte. */
union file_identity {
	struct {
		uint32_t major, minor;
		uint64_t inode;
		uint32_t generation;
		/* The kernel leaves this 0. Where it is not, it is the image_checksum() of a file
		 * whose inode does not tell its builds apart. */
		uint32_t checksum;
	};
	struct { /* with PERF_RECORD_MISC_MMAP_BUILD_ID */
		uint8_t build_id_size, reserved[3];
		uint8_t build_id[BUILD_ID_SIZE_MAX];
	};
};

/* An unknown id that still tells this file from others, which embedded names can go by. */
struct build_id build_id_of_inode(const union file_identity *file);

static inline union file_identity *mmap2_identity(const struct mmap2_record *record)
{
	return (union file_identity *)((char *)record + offsetof(struct mmap2_record, major));
}

void mmap2_set_build_id(struct mmap2_record *record, const struct build_id *id);
