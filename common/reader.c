/* The reader's life cycle, and the cutting of the data into batches. */
#include <fcntl.h>
#include <inttypes.h>

#include "common/feature_parse.h"
#include "common/reader_header.h"
#include "common/reader_inflate.h"
#include "common/tally.h"

#define EVENT_UPDATE_NAME 2

struct reader {
	struct capture capture;
	struct file_header header;
	struct input input;
	struct inflater inflater;
	uint8_t *bounce; /* for records that lie unaligned in their window */

	/* The framing that opened the input, which reader_next() has yet to report. */
	struct reader_batch *opening;
	size_t opening_count, opening_capacity, opening_reported;

	uint64_t newest_time, newest_before_marker;
};

static int read_opening(struct reader *reader, struct error *err)
{
	struct window *raw = &reader->input.raw;

	for (;;) {
		TRY(input_fill(&reader->input, sizeof(struct perf_event_header), err));
		if (window_left(raw) < sizeof(struct perf_event_header) ||
		    !record_type_is_header(window_header(raw).type))
			break;

		struct reader_batch framing = { .data = reader->bounce,
						.framing = window_header(raw).type,
						.offset = reader->input.offset };

		TRY(input_load_record(&reader->input, err));
		TRY(header_take_record(&reader->input, err));
		framing.stored_size = reader->input.offset - framing.offset;
		if (ARRAY_RESERVE(reader->opening, reader->opening_capacity,
				  reader->opening_count + 1) < 0)
			return error_no_memory(err);
		reader->opening[reader->opening_count++] = framing;
	}
	return 0;
}

int reader_open_fd(int fd, const char *name, unsigned flags, struct reader **ret, struct error *err)
{
	AUTO(reader_release) struct reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return error_no_memory(err);
	reader->input = (struct input){ &reader->capture, flags & READER_SALVAGE, .fd = -1 };
	reader->input.small_reads = flags & READER_HEADER_ONLY;
	reader->inflater.source = &reader->input;
	reader->capture.name = strdup(name);
	reader->bounce = malloc(WINDOW_SIZE);
	if (!reader->capture.name || !reader->bounce)
		return error_no_memory(err);
	TRY(input_attach(&reader->input, fd, err));
	TRY(header_read(&reader->input, &reader->header, err));
	/* A file that perf inject made from a pipe opens with that pipe's features. */
	if (reader->capture.pipe || !reader->input.salvage)
		TRY(read_opening(reader, err));
	TRY(header_finish(&reader->input, err));
	reader->input.ends_at_cut = flags & READER_TO_CUT;
	*ret = TAKE(reader);
	return 0;
}

int reader_open(const char *path, unsigned flags, struct reader **ret, struct error *err)
{
	if (strcmp(path, "-") == 0)
		return reader_open_fd(STDIN_FILENO, STANDARD_INPUT, flags, ret, err);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd >= 0)
		return reader_open_fd(fd, path, flags, ret, err);

	int rc = error_set(err, errno, "cannot read %s", path);

	if (rc == -EACCES)
		error_hint(err, "a capture is private to the user who recorded it");
	return rc;
}

void reader_free(struct reader *reader)
{
	if (!reader)
		return;
	input_done(&reader->input);
	free(reader->capture.name);
	schema_done(&reader->capture.schema);
	features_done(&reader->capture.features);
	inflate_done(&reader->inflater);
	free(reader->bounce);
	free(reader->opening);
	free(reader);
}

struct capture *reader_capture(struct reader *reader)
{
	return &reader->capture;
}

uint64_t reader_offset(const struct reader *reader)
{
	return reader->input.offset;
}

int reader_fd(const struct reader *reader)
{
	return reader->input.fd;
}

void reader_seek(struct reader *reader, struct file_section stretch)
{
	inflate_abandon(&reader->inflater);
	input_seek(&reader->input, stretch);
}

bool reader_adopt_table(struct reader *reader, uint64_t offset, bool may_trail)
{
	return header_adopt_table(&reader->input, reader->header, offset, may_trail);
}

static bool is_framing(uint32_t type)
{
	return type >= RECORD_USER_FIRST &&
	       (type == RECORD_FINISHED_ROUND || type == RECORD_AUXTRACE ||
		record_type_is_compressed(type) || record_type_is_header(type));
}

/* The size of the next record, and of those right after it that have the same header. */
static size_t run_size(const struct window *window, struct perf_event_header header)
{
	if (window->at % 8)
		return header.size;

	const struct perf_event_header *first = record_at(window_next(window), 0);

	return (uintptr_t)record_run_end(first,
					 record_at(first, align_down(window_left(window), 8))) -
	       (uintptr_t)first;
}

/* Takes records up to the first that is not plain and whole. The first is known to be whole. */
static void take_records(struct reader *reader, struct window *window, struct reader_batch *batch)
{
	struct window rest = *window;
	struct perf_event_header header = window_header(&rest);

	rest.at += header.size;
	while (header.size % 8 == 0 && window_left(&rest) >= sizeof(header)) {
		header = window_header(&rest);
		if (!record_header_is_sane(header) || header.size > window_left(&rest) ||
		    header.size % 8 || is_framing(header.type) ||
		    header.type == RECORD_EVENT_UPDATE)
			break;

		rest.at += run_size(&rest, header);
	}
	batch->stored_size = rest.at - window->at;
	batch->size = align_up(batch->stored_size, 8);
	batch->data = window_next(window);
	if (window->at % 8 || batch->size != batch->stored_size) {
		memset(reader->bounce + batch->size - 8, 0, 8);
		batch->data = memcpy(reader->bounce, batch->data, batch->stored_size);
	}
	if (batch->size != batch->stored_size)
		((struct perf_event_header *)reader->bounce)->size = (uint16_t)batch->size;
	*window = rest;
}

/* A pipe from a perf that sends no features names its events this way. */
static int apply_event_update(struct reader *reader, const struct perf_event_header *record,
			      struct error *err)
{
	struct feature_cursor body = { (const uint8_t *)(record + 1),
				       record->size - sizeof(*record) };
	uint64_t kind = feature_take_u64(&body);
	struct schema_event *event = schema_find(&reader->capture.schema, feature_take_u64(&body));

	if (body.overrun || kind != EVENT_UPDATE_NAME || !event || !memchr(body.at, 0, body.left) ||
	    features_has(&reader->capture.features, FEATURE_EVENT_DESC))
		return 0;
	return schema_rename(event, (const char *)body.at) < 0 ? error_no_memory(err) : 0;
}

static int take_batch(struct reader *reader, struct window *window, struct reader_batch *batch,
		      struct error *err)
{
	struct perf_event_header header = window_header(window);

	if (header.type == RECORD_FINISHED_ROUND) {
		batch->framing = header.type;
		batch->stored_size = header.size;
		window->at += header.size;
		return 0;
	}
	if (align_up(header.size, 8) > RECORD_SIZE_MAX)
		return input_damaged(&reader->input, batch->offset, err, "a record is too large");
	take_records(reader, window, batch);
	return header.type == RECORD_EVENT_UPDATE ? apply_event_update(reader, batch->data, err)
						  : 0;
}

static int skip_aux_trace(struct reader *reader, struct perf_event_header header, struct error *err)
{
	struct feature_cursor body = { window_next(&reader->input.raw) + sizeof(header),
				       header.size - sizeof(header) };
	uint64_t size = feature_take_u64(&body);

	input_consume(&reader->input, header.size);
	return input_take(&reader->input, size, NULL, "AUX trace", err);
}

static int take_framing(struct reader *reader, struct perf_event_header header, struct error *err)
{
	if (header.type == RECORD_AUXTRACE)
		return skip_aux_trace(reader, header, err);
	if (!record_type_is_compressed(header.type))
		return header_take_record(&reader->input, err);

	size_t size = MIN(header.size, window_left(&reader->input.raw));

	TRY(inflate_begin(&reader->inflater, size, err));
	input_consume(&reader->input, size);
	return 0;
}

static int next_stored(struct reader *reader, struct reader_batch *batch, struct error *err)
{
	int rc = input_load_record(&reader->input, err);

	if (rc == 0)
		inflate_abandon(&reader->inflater);
	if (rc <= 0)
		return rc;

	struct perf_event_header header = window_header(&reader->input.raw);

	*batch = (struct reader_batch){ .data = reader->bounce, .offset = reader->input.offset };
	if (is_framing(header.type) && header.type != RECORD_FINISHED_ROUND) {
		TRY(take_framing(reader, header, err));
		batch->framing = header.type;
		batch->stored_size = reader->input.offset - batch->offset;
	} else {
		TRY(take_batch(reader, &reader->input.raw, batch, err));
		reader->input.offset += batch->stored_size;
	}
	return 1;
}

int reader_next(struct reader *reader, struct reader_batch *ret, struct error *err)
{
	if (reader->opening_reported < reader->opening_count) {
		*ret = reader->opening[reader->opening_reported++];
		return 1;
	}

	int rc = inflate_load_record(&reader->inflater, err);

	if (rc <= 0)
		return rc < 0 ? rc : next_stored(reader, ret, err);
	*ret = (struct reader_batch){ .data = reader->bounce,
				      .inflated = true,
				      .offset = reader->inflater.offset };
	TRY(take_batch(reader, &reader->inflater.output, ret, err));
	return 1;
}

int reader_look_ahead(struct reader *reader, uint64_t *ret_first, uint64_t *ret_last,
		      struct error *err)
{
	AUTO(tally_done) struct tally tally = { 0 };
	struct capture *capture = &reader->capture;
	struct input *input = &reader->input;
	struct reader_batch batch = { 0 };
	int rc;

	if (tally_init(&tally, capture->schema.count) < 0)
		return error_no_memory(err);
	if (!capture->seekable)
		TRY(input_spool(input, err));

	struct file_section rest = { input->offset, input->limit - input->offset };

	input->small_reads = false;
	while ((rc = reader_next(reader, &batch, err)) > 0)
		tally_records(&tally, &capture->schema, batch.data, batch.size);
	TRY(rc);
	reader_seek(reader, rest);
	reader->opening_reported = 0;
	capture->undecoded_bytes = capture->text_bytes = 0;
	input->appendix_is_final = true;
	*ret_first = tally.first_sample_time;
	*ret_last = tally.last_sample_time;
	return 0;
}

static void note_times(struct reader *reader, const struct reader_batch *batch)
{
	record_for_each(record, batch->data, batch->size) {
		uint64_t time = record_time(record_event(&reader->capture.schema, record), record);

		if (time != UINT64_MAX)
			reader->newest_time = MAX(reader->newest_time, time);
	}
}

int reader_feed(struct reader *reader, struct stage *stage, struct error *err)
{
	struct reader_batch batch = { 0 };
	int rc = reader_next(reader, &batch, err);

	if (rc <= 0)
		return rc;
	if (batch.framing == RECORD_AUXTRACE)
		return error_plain(err, ENOTSUP,
				   "%s holds an AUX trace at offset %" PRIu64
				   ", and AUX traces are not supported",
				   reader->capture.name, batch.offset);
	if (batch.framing == RECORD_FINISHED_ROUND) {
		/* A marker vouches only for what came before the previous one. */
		uint64_t horizon = reader->newest_before_marker;

		reader->newest_before_marker = reader->newest_time;
		TRY(stage_round(stage, horizon, err));
	} else if (batch.size) {
		note_times(reader, &batch);
		TRY(stage_records(stage, batch.data, batch.size, err));
	}
	return 1;
}

int reader_run(struct reader *reader, struct stage *stage, struct error *err)
{
	int rc;

	while ((rc = reader_feed(reader, stage, err)) > 0)
		continue;
	return rc < 0 ? rc : stage_flush(stage, err);
}
