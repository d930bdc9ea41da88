#include "common/appendix.h"

#include <string.h>
#include <zlib.h>

#include "common/json_edit.h"
#include "common/text.h"

#define MAGIC "\x89LRECAPX"
#define MAGIC_SIZE 8
#define VERSION 1
#define PIECE_MOST (60 * KIB)
#define HOSTNAME_MOST 1024

/* Every version keeps this, so that a reader can step over one that it does not know. */
struct appendix_header {
	char magic[MAGIC_SIZE];
	uint32_t version;
	uint32_t size;       /* of the sections */
	uint32_t crc;        /* of the sections */
	uint32_t header_crc; /* of the fields above */
};

_Static_assert(sizeof(struct appendix_header) == APPENDIX_HEADER_SIZE, "the format fixes this");

static uint32_t crc_of(const void *data, size_t size)
{
	return (uint32_t)crc32_z(0, data, size);
}

static uint32_t header_crc(const struct appendix_header *header)
{
	return crc_of(header, offsetof(struct appendix_header, header_crc));
}

struct buf *appendix_begin(struct features *features, enum appendix_type type)
{
	buf_clear(&features->appendix[type]);
	return &features->appendix[type];
}

struct feature_cursor appendix_cursor(const struct features *features, enum appendix_type type)
{
	return (struct feature_cursor){ features->appendix[type].data,
					features->appendix[type].size };
}

void appendix_add_text(struct buf *body, const char *text)
{
	buf_add(body, text, strlen(text) + 1);
}

const char *appendix_take_text(struct feature_cursor *cursor)
{
	size_t length = cursor->left ? strnlen((const char *)cursor->at, cursor->left) : 0;

	return feature_take(cursor, length + 1) ?: "";
}

void appendix_add_label(struct features *features, const char *label)
{
	struct buf *body = &features->appendix[APPENDIX_LABELS];
	size_t key_length = strcspn(label, "=");

	buf_add(body, label, key_length);
	buf_add_zeros(body, 1);
	appendix_add_text(body, label + key_length + 1);
}

const char *appendix_label(const struct features *features, const char *key)
{
	struct feature_cursor rest = appendix_cursor(features, APPENDIX_LABELS);

	while (rest.left && !rest.overrun) {
		const char *name = appendix_take_text(&rest), *value = appendix_take_text(&rest);

		if (!rest.overrun && !strcmp(name, key))
			return value;
	}
	return NULL;
}

json_t *appendix_labels_json(const struct features *features)
{
	struct feature_cursor rest = appendix_cursor(features, APPENDIX_LABELS);
	json_t *object = json_object();

	while (rest.left && !rest.overrun) {
		AUTO(buf_done) struct buf key = { 0 };

		text_add_utf8(&key, appendix_take_text(&rest));
		json_set(&object, buf_text(&key),
			 key.failed ? NULL : json_text(appendix_take_text(&rest)));
	}
	return object;
}

uint64_t appendix_size(const struct features *features)
{
	uint64_t size = 0;

	for (unsigned type = 0; type < APPENDIX_TYPES; type++)
		if (features->appendix[type].size)
			size += 2 * sizeof(uint32_t) + features->appendix[type].size;
	return size ? APPENDIX_HEADER_SIZE + size : 0;
}

void appendix_add(struct buf *out, const struct features *features)
{
	struct appendix_header header = { .version = VERSION };
	uint64_t size = appendix_size(features);
	size_t start = out->size;

	if (!size)
		return;
	buf_add_zeros(out, sizeof(header));
	for (unsigned type = 0; type < APPENDIX_TYPES; type++) {
		const struct buf *body = &features->appendix[type];

		if (!body->size)
			continue;
		buf_add_u32(out, type);
		buf_add_u32(out, (uint32_t)body->size);
		buf_add(out, body->data, body->size);
	}
	out->failed |= size > UINT32_MAX;
	if (out->failed)
		return;
	memcpy(header.magic, MAGIC, sizeof(header.magic));
	header.size = (uint32_t)(size - sizeof(header));
	header.crc = crc_of(out->data + start + sizeof(header), header.size);
	header.header_crc = header_crc(&header);
	memcpy(out->data + start, &header, sizeof(header));
}

uint64_t appendix_measure(const void *data, size_t size)
{
	struct appendix_header header;

	if (!size || memcmp(data, MAGIC, MIN(size, MAGIC_SIZE)) != 0)
		return 0;
	if (size < sizeof(header))
		return sizeof(header);
	memcpy(&header, data, sizeof(header));
	return sizeof(header) + (header.header_crc == header_crc(&header) ? header.size : 0);
}

enum appendix_state appendix_load(struct features *features, const void *data, size_t size)
{
	struct feature_cursor sections[APPENDIX_TYPES] = { 0 };
	struct appendix_header header;

	if (size < MAX(appendix_measure(data, size), sizeof(header)))
		return APPENDIX_CUT;
	memcpy(&header, data, sizeof(header));

	struct feature_cursor rest = { (const uint8_t *)data + sizeof(header), header.size };

	if (!appendix_measure(data, size) || header.header_crc != header_crc(&header) ||
	    header.crc != crc_of(rest.at, rest.left))
		return APPENDIX_DAMAGED;
	if (header.version != VERSION)
		return APPENDIX_NEWER;
	while (rest.left) {
		uint32_t type = feature_take_u32(&rest);
		uint32_t length = feature_take_u32(&rest);
		const uint8_t *body = feature_take(&rest, length);

		if (rest.overrun || type >= APPENDIX_TYPES)
			return APPENDIX_DAMAGED;
		sections[type] = (struct feature_cursor){ body, length };
	}
	for (unsigned type = 0; type < APPENDIX_TYPES; type++)
		buf_add(appendix_begin(features, type), sections[type].at, sections[type].left);
	return APPENDIX_WHOLE;
}

/* A pipe has nothing but records, and an unknown record or feature is fatal to perf. But a feature
 * may come again, and no reader looks at the padding of a string. */
void appendix_add_records(struct buf *out, const struct features *features,
			  const struct buf *appendix)
{
	const char *host = features_string(features, FEATURE_HOSTNAME) ?: "";
	size_t host_length = strnlen(host, HOSTNAME_MOST);
	const size_t string_at =
		sizeof(struct perf_event_header) + sizeof(uint64_t) + sizeof(uint32_t);

	out->failed |= appendix->failed;
	for (size_t at = 0; at < appendix->size; at += PIECE_MOST) {
		size_t length = MIN(appendix->size - at, PIECE_MOST);
		size_t used =
			string_at + host_length + 1 + MAGIC_SIZE + 2 * sizeof(uint32_t) + length;
		struct perf_event_header header = { RECORD_HEADER_FEATURE, 0,
						    (uint16_t)align_up(used, 8) };

		buf_add(out, &header, sizeof(header));
		buf_add_u64(out, FEATURE_HOSTNAME);
		buf_add_u32(out, (uint32_t)(header.size - string_at));
		buf_add(out, host, host_length);
		buf_add_zeros(out, 1);
		buf_add(out, MAGIC, MAGIC_SIZE);
		buf_add_u32(out, (uint32_t)at);
		buf_add_u32(out, (uint32_t)length);
		buf_add(out, appendix->data + at, length);
		buf_add_zeros(out, header.size - used);
	}
}

bool appendix_take_piece(struct feature_cursor body, struct buf *pieces)
{
	feature_take_u32(&body);
	appendix_take_text(&body);

	const void *magic = feature_take(&body, MAGIC_SIZE);
	uint32_t at = feature_take_u32(&body);
	uint32_t length = feature_take_u32(&body);
	const void *piece = feature_take(&body, length);

	if (!magic || memcmp(magic, MAGIC, MAGIC_SIZE) != 0)
		return false;
	if (at != pieces->size)
		buf_clear(pieces);
	if (piece && at == pieces->size)
		buf_add(pieces, piece, length);
	return true;
}
