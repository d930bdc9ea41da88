#include "common/spare.h"

#include <string.h>

#include "common/appendix.h"
#include "common/file.h"

#define SEARCH_STEP (256 * KIB)

/* The format fixes this, so it cannot be the hash map's function, which is free to change. Each
 * step is a bijection, so no change to a single word goes unnoticed. `size` is a multiple of 8. */
static uint64_t checksum(const void *data, size_t size)
{
	uint64_t sum = size;

	for (size_t at = 0; at < size; at += sizeof(sum)) {
		uint64_t word;

		memcpy(&word, (const uint8_t *)data + at, sizeof(word));
		sum = (sum ^ word) * 0x9e3779b97f4a7c15;
		sum ^= sum >> 32;
	}
	return sum;
}

static uint64_t header_checksum(const struct spare_header *header)
{
	return checksum(header, offsetof(struct spare_header, header_checksum));
}

void spare_add(struct buf *out, const struct features *features, uint64_t data_end)
{
	struct spare_header header = { SPARE_MAGIC, SPARE_VERSION, .data_end = data_end };
	size_t start = out->size;

	buf_add_zeros(out, sizeof(header));
	for (unsigned bit = 0; bit < FEATURE_BITS; bit++) {
		const struct buf *body = &features->bodies[bit];

		if (!features_has(features, bit))
			continue;
		buf_add_u32(out, bit);
		buf_add_u32(out, (uint32_t)body->size);
		buf_add(out, body->data, body->size);
		buf_add_zeros(out, align_up(body->size, 8) - body->size);
		header.feature_count++;
	}
	appendix_add(out, features);
	buf_add_zeros(out, -appendix_size(features) % 8);
	if (out->failed)
		return;
	header.size = out->size - start;
	header.body_checksum =
		checksum(out->data + start + sizeof(header), header.size - sizeof(header));
	header.header_checksum = header_checksum(&header);
	memcpy(out->data + start, &header, sizeof(header));
}

static bool checks_out(const struct spare_header *header, uint64_t offset)
{
	return header->magic == SPARE_MAGIC && header->version == SPARE_VERSION &&
	       header->header_checksum == header_checksum(header) &&
	       header->size >= sizeof(*header) && header->size <= UINT32_MAX &&
	       header->size % 8 == 0 && header->data_end <= offset;
}

int spare_find(int fd, uint64_t from, uint64_t file_size, struct spare *ret)
{
	const size_t header_size = sizeof(struct spare_header);
	AUTO_FREE uint8_t *block = malloc(SEARCH_STEP + header_size);

	if (!block)
		return -ENOMEM;
	for (from = align_up(from, 8); from < file_size; from += SEARCH_STEP) {
		size_t size = MIN(SEARCH_STEP + header_size, file_size - from);

		TRY(file_read_at(fd, block, size, from));
		for (size_t at = 0; at + header_size <= size; at += 8) {
			const struct spare_header *header = (const void *)(block + at);

			if (checks_out(header, from + at)) {
				*ret = (struct spare){ from + at, *header };
				return 1;
			}
		}
	}
	return 0;
}

int spare_load(int fd, const struct spare *spare, uint64_t file_size, struct features *features)
{
	AUTO(features_done) struct features loaded = { 0 };
	size_t size = spare->header.size - sizeof(spare->header);

	if (spare->header.size > file_size - spare->offset)
		return -EBADMSG;

	AUTO_FREE uint8_t *body = malloc(size + 1);
	struct feature_cursor cursor = { body, size };

	if (!body)
		return -ENOMEM;
	TRY(file_read_at(fd, body, size, spare->offset + sizeof(spare->header)));
	if (checksum(body, size) != spare->header.body_checksum)
		return -EBADMSG;
	for (uint32_t i = 0; i < spare->header.feature_count; i++) {
		uint32_t bit = feature_take_u32(&cursor);
		uint32_t length = feature_take_u32(&cursor);
		const void *bytes = feature_take(&cursor, align_up(length, 8));

		if (cursor.overrun || bit >= FEATURE_BITS)
			return -EBADMSG;
		buf_add(features_begin(&loaded, bit), bytes, length);
	}
	if (cursor.left && appendix_load(&loaded, cursor.at, cursor.left) != APPENDIX_WHOLE)
		return -EBADMSG;
	if (features_failed(&loaded))
		return -ENOMEM;
	features_merge(features, &loaded);
	return features_failed(features) ? -ENOMEM : 0;
}
