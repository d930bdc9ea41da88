/* Compressed records. Their payloads form one zstd stream, which perf never ends, and a record
 * inside it may straddle several of them. */
#include "common/feature_parse.h"
#include "common/reader_private.h"

void inflate_abandon(struct reader *reader)
{
	struct inflater *inflater = &reader->inflater;

	reader->capture.undecoded_bytes +=
		window_left(&inflater->output) + inflater->input.size - inflater->input.pos;
	inflater->input = (ZSTD_inBuffer){ 0 };
	inflater->output.at = inflater->output.end = 0;
	inflater->busy = false;
	inflater->adrift = inflater->stream != NULL;
}

static int fail(struct reader *reader, const char *cause, struct error *err)
{
	if (!reader->salvage)
		return input_damaged(reader, reader->inflater.offset, err,
				     "a compressed record does not decode: %s", cause);
	inflate_abandon(reader);
	return 0;
}

int inflate_begin(struct reader *reader, size_t size, struct error *err)
{
	struct inflater *inflater = &reader->inflater;
	struct perf_event_header header = window_header(&reader->raw);
	struct feature_cursor body = { window_next(&reader->raw) + sizeof(header),
				       size - sizeof(header) };

	inflater->offset = reader->offset;
	if (!inflater->output.data) {
		inflater->output.data = malloc(WINDOW_SIZE);
		inflater->stream = ZSTD_createDStream();
	}
	if (!inflater->stream || !inflater->output.data)
		return error_no_memory(err);
	if (header.type == RECORD_COMPRESSED2) {
		uint64_t payload = feature_take_u64(&body);

		if (body.overrun || payload > header.size - sizeof(header) - sizeof(payload))
			return fail(reader, "its size is wrong", err);
		body.left = MIN(body.left, payload);
	}
	inflater->input = (ZSTD_inBuffer){ body.at, body.left, 0 };
	if (inflater->adrift) {
		if (feature_take_u32(&body) != ZSTD_MAGICNUMBER)
			return fail(reader, "its beginning is missing", err);
		ZSTD_DCtx_reset(inflater->stream, ZSTD_reset_session_only);
		inflater->adrift = false;
	}
	inflater->busy = true;
	return 0;
}

static bool may_be_compressed(uint32_t type)
{
	return !record_type_is_compressed(type) && type != RECORD_AUXTRACE &&
	       !pipe_is_header_record(type);
}

int inflate_load_record(struct reader *reader, struct error *err)
{
	struct inflater *inflater = &reader->inflater;
	struct window *output = &inflater->output;

	for (;;) {
		if (window_left(output) >= sizeof(struct perf_event_header)) {
			struct perf_event_header header = window_header(output);

			if (!record_header_is_sane(header) || !may_be_compressed(header.type))
				return fail(reader, "it holds something that is not a record", err);
			if (header.size <= window_left(output))
				return 1;
		}
		if (!inflater->busy)
			return 0;
		window_rewind(output);

		ZSTD_outBuffer room = { output->data, WINDOW_SIZE, output->end };
		size_t result = ZSTD_decompressStream(inflater->stream, &room, &inflater->input);

		if (ZSTD_isError(result))
			return fail(reader, ZSTD_getErrorName(result), err);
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
