/* The records that stand in for a file's header in the pipe format. */
#include <inttypes.h>

#include "common/feature_parse.h"
#include "common/reader_private.h"

bool pipe_is_header_record(uint32_t type)
{
	return type == RECORD_HEADER_ATTR || type == RECORD_HEADER_FEATURE ||
	       type == RECORD_HEADER_TRACING_DATA;
}

static int take_attr(struct reader *reader, struct feature_cursor body, uint64_t offset,
		     struct error *err)
{
	struct feature_cursor start = body;

	if (reader->capture.data.offset)
		return error_plain(err, ENOTSUP,
				   "%s adds an event after its data has begun, at offset %" PRIu64
				   ", which is not supported",
				   reader->capture.name, offset);
	feature_take_u32(&start); /* the type */

	uint32_t size = feature_take_u32(&start) ?: PERF_ATTR_SIZE_VER0;
	const uint8_t *attr = feature_take(&body, size);

	if (!attr || size < PERF_ATTR_SIZE_VER0)
		return input_damaged(reader, offset, err,
				     "an event's attr has the impossible size %" PRIu32, size);
	return header_add_event(reader, attr, size, body.at, body.left / 8, err);
}

static int check_feature(struct reader *reader, unsigned bit, uint64_t offset, struct error *err)
{
	if (reader->capture.features.bodies[bit].failed)
		return error_no_memory(err);
	if (!feature_is_sound(&reader->capture.features, bit))
		return input_damaged(reader, offset, err, "the feature %s is malformed",
				     feature_name(bit).text);
	return 0;
}

static int take_feature(struct reader *reader, struct feature_cursor body, uint64_t offset,
			struct error *err)
{
	uint64_t bit = feature_take_u64(&body);

	if (body.overrun || bit >= FEATURE_BITS)
		return input_damaged(reader, offset, err, "a feature has no valid number");
	/* An empty one ends the features, under a number that depends on perf's version. */
	if (!body.left && bit != FEATURE_BRANCH_STACK && bit != FEATURE_STAT)
		return 0;
	buf_add(features_begin(&reader->capture.features, (unsigned)bit), body.at, body.left);
	return check_feature(reader, (unsigned)bit, offset, err);
}

static int take_tracing_data(struct reader *reader, struct feature_cursor body, uint64_t offset,
			     struct error *err)
{
	uint32_t size = feature_take_u32(&body);

	if (body.overrun)
		return input_damaged(reader, offset, err, "the tracing data has no size");
	TRY(input_take(reader, size,
		       features_begin(&reader->capture.features, FEATURE_TRACING_DATA),
		       "tracing data", err));
	return check_feature(reader, FEATURE_TRACING_DATA, offset, err);
}

int pipe_take_header_record(struct reader *reader, struct error *err)
{
	struct perf_event_header header = window_header(&reader->raw);
	struct feature_cursor body = { window_next(&reader->raw) + sizeof(header),
				       header.size - sizeof(header) };
	uint64_t offset = reader->offset;

	input_consume(reader, header.size);
	if (header.type == RECORD_HEADER_ATTR)
		return take_attr(reader, body, offset, err);
	if (header.type == RECORD_HEADER_FEATURE)
		return take_feature(reader, body, offset, err);
	return take_tracing_data(reader, body, offset, err);
}

int pipe_read_opening(struct reader *reader, struct error *err)
{
	struct window *raw = &reader->raw;

	TRY(input_take(reader, sizeof(struct pipe_header), NULL, "header", err));
	for (;;) {
		TRY(input_fill(reader, sizeof(struct perf_event_header), err));
		if (window_left(raw) < sizeof(struct perf_event_header) ||
		    !pipe_is_header_record(window_header(raw).type))
			break;

		struct reader_batch framing = { .data = reader->bounce,
						.framing = window_header(raw).type,
						.offset = reader->offset };

		TRY(reader_load_record(reader, err));
		TRY(pipe_take_header_record(reader, err));
		framing.stored_size = reader->offset - framing.offset;
		if (ARRAY_RESERVE(reader->opening, reader->opening_capacity,
				  reader->opening_count + 1) < 0)
			return error_no_memory(err);
		reader->opening[reader->opening_count++] = framing;
	}
	if (!reader->capture.schema.count)
		return input_damaged(reader, reader->offset, err, "no event has been described");
	reader->capture.data.offset = reader->offset;
	return 0;
}
