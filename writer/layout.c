#include "writer/layout.h"

#include <string.h>

#include "common/appendix.h"
#include "writer/portable.h"

#define EVENT_UPDATE_NAME 2
#define BUILD_ID_PATH_AT 36

/* perf refuses a file whose attrs are larger than its own, and 5.10's inject garbles one whose
 * attrs are smaller. It checks no size in a pipe, where before 6.6 it looks for the ids after an
 * attr of its own size: a larger attr only adds an id of 0, and a smaller one would hide some. */
#define FILE_ATTR_SIZE 120
#define PIPE_ATTR_SIZE 128

/* One size for all attrs. It is larger only if a later field is in use, and smaller only if they
 * came so from an older perf. */
static uint32_t attr_size(const struct schema *schema, bool pipe)
{
	uint32_t given = MAX(schema->events[0]->attr.perf.size, (uint32_t)PERF_ATTR_SIZE_VER0);
	uint32_t size = pipe ? PIPE_ATTR_SIZE : MIN(given, FILE_ATTR_SIZE);

	for (size_t i = 0; i < schema->count; i++)
		for (uint32_t at = size; at < ATTR_SIZE_MAX; at += 8)
			if (schema->events[i]->attr.words[at / 8])
				size = at + 8;
	return size;
}

static void add_attr(struct buf *out, const struct schema_event *event, uint32_t size)
{
	union attr attr = portable_attr(event);

	attr.perf.size = size;
	buf_add(out, &attr, size);
}

static uint64_t ids_size(const struct schema_event *event)
{
	return event->id_count * sizeof(*event->ids);
}

void layout_file_start(struct buf *out, const struct schema *schema, struct file_header *ret_header)
{
	uint32_t size = attr_size(schema, false);
	struct file_header header = {
		.magic = FILE_MAGIC,
		.size = sizeof(header),
		.attr_entry_size = size + sizeof(struct file_section),
		.attrs.offset = sizeof(header),
	};
	struct file_section ids = { sizeof(header), 0 };

	for (size_t i = 0; i < schema->count; i++)
		header.attrs.offset += ids_size(schema->events[i]);
	header.attrs.size = schema->count * header.attr_entry_size;
	header.data.offset = header.attrs.offset + header.attrs.size;
	buf_add(out, &header, sizeof(header));
	for (size_t i = 0; i < schema->count; i++)
		buf_add(out, schema->events[i]->ids, ids_size(schema->events[i]));
	for (size_t i = 0; i < schema->count; i++) {
		ids = (struct file_section){ ids.offset + ids.size, ids_size(schema->events[i]) };
		add_attr(out, schema->events[i], size);
		buf_add(out, &ids, sizeof(ids));
	}
	*ret_header = header;
}

static uint64_t table_size(const struct features *features)
{
	return feature_bits_count(features->present) * sizeof(struct file_section);
}

uint64_t layout_features_size(const struct features *features)
{
	uint64_t size = table_size(features) + appendix_size(features);

	for (unsigned bit = 0; bit < FEATURE_BITS; bit++)
		size += features_has(features, bit) ? features->bodies[bit].size : 0;
	return size;
}

void layout_features(struct buf *out, const struct features *features, uint64_t offset)
{
	struct file_section body = { offset + table_size(features), 0 };

	for (unsigned bit = 0; bit < FEATURE_BITS; bit++) {
		if (features_has(features, bit)) {
			body = (struct file_section){ body.offset + body.size,
						      features->bodies[bit].size };
			buf_add(out, &body, sizeof(body));
		}
	}
	for (unsigned bit = 0; bit < FEATURE_BITS; bit++)
		if (features_has(features, bit))
			buf_add(out, features->bodies[bit].data, features->bodies[bit].size);
	appendix_add(out, features);
	out->failed |= features_failed(features);
}

void layout_event_desc(struct features *features, const struct schema *schema, bool pipe)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->unnamed && !features_has(features, FEATURE_EVENT_DESC))
			return;

	struct buf *body = features_begin(features, FEATURE_EVENT_DESC);
	uint32_t size = attr_size(schema, pipe);

	buf_add_u32(body, (uint32_t)schema->count);
	buf_add_u32(body, size);
	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];

		add_attr(body, event, size);
		buf_add_u32(body, (uint32_t)event->id_count);
		feature_add_string(body, event->unnamed ? "" : event->name);
		buf_add(body, event->ids, ids_size(event));
	}
}

size_t layout_pipe_id_limit(const struct schema *schema)
{
	return (RECORD_SIZE_MAX - sizeof(struct perf_event_header) - attr_size(schema, true)) /
	       sizeof(uint64_t);
}

static void add_header(struct buf *out, uint32_t type, uint16_t misc, size_t body_size)
{
	struct perf_event_header header = { type, misc, (uint16_t)(sizeof(header) + body_size) };

	buf_add(out, &header, sizeof(header));
}

static void add_name_update(struct buf *out, const struct schema_event *event)
{
	size_t length = strnlen(event->name, 4095);
	size_t padded = align_up(length + 1, 8);

	if (!event->id_count || event->unnamed)
		return;
	add_header(out, RECORD_EVENT_UPDATE, 0, 2 * sizeof(uint64_t) + padded);
	buf_add_u64(out, EVENT_UPDATE_NAME);
	buf_add_u64(out, event->ids[0]);
	buf_add(out, event->name, length);
	buf_add_zeros(out, padded - length);
}

/* The bytes follow the record, outside its size. */
static void add_tracing_data(struct buf *out, const struct buf *body)
{
	size_t padded = align_up(body->size, 8);

	add_header(out, RECORD_HEADER_TRACING_DATA, 0, sizeof(uint32_t));
	buf_add_u32(out, (uint32_t)padded);
	buf_add(out, body->data, body->size);
	buf_add_zeros(out, padded - body->size);
}

/* Each entry of the feature is already a record, but for its type and alignment. */
static void add_build_ids(struct buf *out, const struct buf *body)
{
	struct perf_event_header entry;

	for (size_t at = 0; body->size - at > BUILD_ID_PATH_AT; at += entry.size) {
		memcpy(&entry, body->data + at, sizeof(entry));
		if (entry.size <= BUILD_ID_PATH_AT ||
		    entry.size > MIN(body->size - at, (size_t)RECORD_SIZE_MAX - 7))
			return;

		size_t padded = align_up(entry.size, 8);

		add_header(out, RECORD_HEADER_BUILD_ID, entry.misc, padded - sizeof(entry));
		buf_add(out, body->data + at + sizeof(entry), entry.size - sizeof(entry));
		buf_add_zeros(out, padded - entry.size);
	}
}

static bool add_feature(struct buf *out, unsigned bit, const struct buf *body)
{
	if (body->size > RECORD_SIZE_MAX - sizeof(struct perf_event_header) - sizeof(uint64_t))
		return false;
	add_header(out, RECORD_HEADER_FEATURE, 0, sizeof(uint64_t) + body->size);
	buf_add_u64(out, bit);
	buf_add(out, body->data, body->size);
	return true;
}

uint32_t layout_pipe_start(struct buf *out, const struct schema *schema,
			   const struct features *features)
{
	uint32_t size = attr_size(schema, true);
	uint32_t left_out = 0;
	AUTO(buf_done) struct buf appendix = { 0 };

	buf_add(out, &(struct pipe_header){ FILE_MAGIC, sizeof(struct pipe_header) },
		sizeof(struct pipe_header));
	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];

		add_header(out, RECORD_HEADER_ATTR, 0, size + ids_size(event));
		add_attr(out, event, size);
		buf_add(out, event->ids, ids_size(event));
	}
	/* Readers work out BRANCH_STACK from the attrs, and the name updates cover EVENT_DESC. */
	for (unsigned bit = FEATURE_HOSTNAME; bit < PIPE_FEATURE_END; bit++)
		if (features_has(features, bit) && bit != FEATURE_BRANCH_STACK &&
		    !add_feature(out, bit, &features->bodies[bit]) && bit != FEATURE_EVENT_DESC)
			left_out |= 1U << bit;
	appendix_add(&appendix, features);
	appendix_add_records(out, features, &appendix);
	/* No mark ends the features: its number differs between versions, and a wrong one is fatal.
	 */
	if (features_has(features, FEATURE_TRACING_DATA))
		add_tracing_data(out, &features->bodies[FEATURE_TRACING_DATA]);
	for (size_t i = 0; i < schema->count; i++)
		add_name_update(out, schema->events[i]);
	if (features_has(features, FEATURE_BUILD_ID))
		add_build_ids(out, &features->bodies[FEATURE_BUILD_ID]);
	return left_out;
}
