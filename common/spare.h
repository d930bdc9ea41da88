/* common/spare.h: the self-checking copy of its features that an unfinished file carries.
 * While a checkpoint replaces the feature table, and in a copy taken across one, the header does
 * not lead to the features. A search for the spare does. A finished file has none.
 *
 * A spare is a struct spare_header, then for each feature a u32 bit, a u32 size, the body, and
 * zeros up to a multiple of 8. Any appendix follows, padded likewise. */
#pragma once
#include "common/feature_set.h"

#define SPARE_MAGIC UINT64_C(0x525053634552ec89)
#define SPARE_VERSION 1

/* Newer data resumes at the first multiple of this after the spare. */
#define SPARE_BLOCK 4096

struct spare_header {
	uint64_t magic;
	uint32_t version;
	uint32_t feature_count;
	uint64_t size; /* with this header */
	uint64_t data_end;
	uint64_t body_checksum;
	uint64_t header_checksum; /* of the fields above */
};

/* Appends a spare, which must get a file offset that is a multiple of 8. `data_end` is the offset
 * where this checkpoint's feature table begins. */
void spare_add(struct buf *out, const struct features *features, uint64_t data_end);

/* A spare whose header checks out. Its body may be torn or cut. */
struct spare {
	uint64_t offset;
	struct spare_header header;
};

/* Finds the first spare that begins at or after `from`. Returns 1, 0 if there is none, or -errno.
 */
int spare_find(int fd, uint64_t from, uint64_t file_size, struct spare *ret);

/* Adds the spare's features to `features`. Gives -EBADMSG, and adds none, if they are not intact.
 */
int spare_load(int fd, const struct spare *spare, uint64_t file_size, struct features *features);
