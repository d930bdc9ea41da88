#include "common/reader_inflate.h"

#include "common/feature_parse.h"
#include "common/reader_header.h"

void inflate_abandon(struct inflater *inflater)
{
	inflater->source->capture->undecoded_bytes +=
		window_left(&inflater->output) + inflater->input.size - inflater->input.pos;
	inflater->input = (ZSTD_inBuffer){ 0 };
	inflater->output.at = inflater->output.end = 0;
	inflater->busy = false;
	inflater->needs_frame = inflater->stream != NULL;
}

static int fail(struct inflater *inflater, const char *cause, struct error *err)
{
	if (!inflater->source->salvage)
		return input_damaged(inflater->source, inflater->offset, err,
				     "a compressed record does not decode: %s", cause);
	inflate_abandon(inflater);
	return 0;
}

int inflate_begin(struct inflater *inflater, size_t size, struct error *err)
{
	struct perf_event_header header = window_header(&inflater->source->raw);
	struct feature_cursor body = { window_next(&inflater->source->raw) + sizeof(header),
				       size - sizeof(header) };

	inflater->offset = inflater->source->offset;
	if (!inflater->output.data) {
		inflater->output.data = malloc(WINDOW_SIZE);
		inflater->stream = ZSTD_createDStream();
	}
	if (!inflater->stream || !inflater->output.data)
		return error_no_memory(err);
	if (header.type == RECORD_COMPRESSED2) {
		uint64_t payload = feature_take_u64(&body);

		if (body.overrun || payload > header.size - sizeof(header) - sizeof(payload))
			return fail(inflater, "its size is wrong", err);
		body.left = MIN(body.left, payload);
	}
	inflater->input = (ZSTD_inBuffer){ body.at, body.left, 0 };
	if (inflater->needs_frame) {
		if (feature_take_u32(&body) != ZSTD_MAGICNUMBER)
			return fail(inflater, "its beginning is missing", err);
		ZSTD_DCtx_reset(inflater->stream, ZSTD_reset_session_only);
		inflater->needs_frame = false;
	}
	inflater->busy = true;
	return 0;
}

static bool may_be_compressed(uint32_t type)
{
	return !record_type_is_compressed(type) && type != RECORD_AUXTRACE &&
	       !record_type_is_header(type);
}

int inflate_load_record(struct inflater *inflater, struct error *err)
{
	struct window *output = &inflater->output;

	for (;;) {
		if (window_left(output) >= sizeof(struct perf_event_header)) {
			struct perf_event_header header = window_header(output);

			if (!record_header_is_sane(header) || !may_be_compressed(header.type))
				return fail(inflater, "it holds something that is not a record",
					    err);
			if (header.size <= window_left(output))
				return 1;
		}
		if (!inflater->busy)
			return 0;
		window_rewind(output);

		ZSTD_outBuffer room = { output->data, WINDOW_SIZE, output->end };
		size_t result = ZSTD_decompressStream(inflater->stream, &room, &inflater->input);

		if (ZSTD_isError(result))
			return fail(inflater, ZSTD_getErrorName(result), err);
		output->end = room.pos;
		inflater->busy =
			inflater->input.pos < inflater->input.size || room.pos == room.size;
	}
}

void inflate_done(struct inflater *inflater)
{
	ZSTD_freeDStream(inflater->stream);
	free(inflater->output.data);
}
