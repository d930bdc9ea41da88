#include "common/reader_header.h"

#include <byteswap.h>
#include <inttypes.h>

#include "common/feature_parse.h"

#define FIRST_MAGIC UINT64_C(0x454c494646524550) /* "PERFFILE", the same in either byte order */
#define HEADER_SIZE_FIRST offsetof(struct file_header, features)
#define COMPRESSION_ZSTD 1

/* Sections may overlap, so without this a small file could ask for the same bytes many times. */
struct section_budget {
	uint64_t spent;
	uint64_t furthest;                 /* the end of the last section */
	uint64_t events_start, events_end; /* of the ids and attrs, if they follow the data */
	bool gaps; /* a feature does not directly follow the one before it */
};

static int read_section(struct input *input, struct section_budget *budget,
			struct file_section section, struct buf *out, const char *what,
			struct error *err)
{
	if (input_holds(input, section) && section.size > input->capture->size - budget->spent)
		return input_damaged(input, section.offset, err,
				     "the sections add up to more than the file, at the %s", what);
	TRY(input_section(input, section, out, what, err));
	budget->spent += section.size;
	if (section.size)
		budget->furthest = MAX(budget->furthest, section.offset + section.size);
	return 0;
}

/* Adds the event whose attr is the `size` bytes at `bytes`. Neither array need be aligned. */
static int add_event(struct input *input, const uint8_t *bytes, size_t size, const uint8_t *ids,
		     size_t id_count, struct error *err)
{
	struct schema *schema = &input->capture->schema;
	union attr attr = { 0 };

	memcpy(&attr, bytes, MIN(size, sizeof(attr)));
	attr.perf.size = (uint32_t)align_up(MIN(size, sizeof(attr)), 8);
	for (size_t i = sizeof(attr); i < size; i++)
		input->capture->attrs_cut |= bytes[i] != 0;

	struct schema_event *event = schema_add(schema, &attr, "");

	if (!event)
		return error_no_memory(err);
	for (size_t i = 0; i < id_count; i++) {
		uint64_t id;

		memcpy(&id, ids + i * sizeof(id), sizeof(id));
		if (schema_add_id(schema, event, id) < 0)
			return error_no_memory(err);
	}
	return 0;
}

static int read_attrs(struct input *input, const struct file_header *header,
		      struct section_budget *budget, struct error *err)
{
	AUTO(buf_done) struct buf entries = { 0 };
	AUTO(buf_done) struct buf ids = { 0 };
	uint64_t step = header->attr_entry_size;
	struct file_section section;

	if (step < PERF_ATTR_SIZE_VER0 + sizeof(section) || !header->attrs.size ||
	    header->attrs.size % step)
		return input_damaged(input, offsetof(struct file_header, attr_entry_size), err,
				     "the header gives %" PRIu64 " bytes of events, at %" PRIu64
				     " each",
				     header->attrs.size, step);
	TRY(read_section(input, budget, header->attrs, &entries, "event list", err));
	if (header->attrs.offset > header->data.offset) {
		budget->events_start = header->attrs.offset;
		budget->events_end = header->attrs.offset + header->attrs.size;
	}
	for (size_t at = 0; at < entries.size; at += step) {
		size_t attr_size = step - sizeof(section);

		memcpy(&section, entries.data + at + attr_size, sizeof(section));
		TRY(read_section(input, budget, section, &ids, "event ids", err));
		if (section.size && section.offset > header->data.offset)
			budget->events_start = MIN(budget->events_start, section.offset);
		TRY(add_event(input, entries.data + at, attr_size, ids.data, ids.size / 8, err));
	}
	return 0;
}

/* Whether `section`, which the file does not hold, is where a recorder would have put it. */
static bool is_next_in_line(struct file_section section, uint64_t previous_end)
{
	return section.offset - previous_end <= FEATURE_BITS * sizeof(section) &&
	       section.size <= UINT32_MAX;
}

/* From a pipe, perf inject 6.12 and later write the ids and attrs over the first features. */
static bool is_overwritten(const struct section_budget *budget, struct file_section section)
{
	return section.size && section.offset < budget->events_end &&
	       section.offset + section.size > budget->events_start;
}

static int read_bodies(struct input *input, const struct file_header *header,
		       struct section_budget *budget, struct file_section table, struct error *err)
{
	AUTO(buf_done) struct buf entries = { 0 };
	struct capture *capture = input->capture;
	uint64_t previous_end = table.offset + table.size;
	size_t at = 0;

	TRY(read_section(input, budget, table, &entries, "feature table", err));

	struct feature_cursor cursor = { entries.data, entries.size };

	for (unsigned bit = 0; bit < FEATURE_BITS; bit++) {
		if (!feature_bits_have(header->features, bit))
			continue;

		struct file_section section;

		section.offset = feature_take_u64(&cursor);
		section.size = feature_take_u64(&cursor);
		if (input_holds(input, section) && is_overwritten(budget, section)) {
			capture->features_overwritten[bit / 64] |= UINT64_C(1) << bit % 64;
			budget->furthest = MAX(budget->furthest, section.offset + section.size);
		} else if (input_holds(input, section)) {
			TRY(read_section(input, budget, section,
					 features_begin(&capture->features, bit), "feature", err));
		} else if (!is_next_in_line(section, previous_end)) {
			return input_damaged(input, table.offset + at, err,
					     "the feature table points outside the file");
		} else if (input->salvage) {
			capture->table = TABLE_CUT;
		} else {
			return input_cut(input, section.offset, "feature", err);
		}
		if (!feature_is_sound(&capture->features, bit))
			return input_damaged(input, section.offset, err,
					     "the feature %s is malformed", feature_name(bit).text);
		budget->gaps |= section.offset != previous_end;
		previous_end = section.offset + section.size;
		at += sizeof(section);
	}
	return 0;
}

static int read_appendix(struct input *input, struct section_budget *budget, struct error *err)
{
	AUTO(buf_done) struct buf bytes = { 0 };
	struct capture *capture = input->capture;
	uint64_t left = capture->size - budget->furthest;
	struct file_section place = { budget->furthest, MIN(left, APPENDIX_HEADER_SIZE) };

	capture->appendix = APPENDIX_WHOLE;
	if (capture->table != TABLE_WHOLE)
		return 0;
	TRY(input_section(input, place, &bytes, "appendix", err));
	place.size = appendix_measure(bytes.data, bytes.size);
	if (!place.size)
		return 0;
	if (place.size > left && input->salvage) {
		capture->table = TABLE_CUT;
		capture->appendix = APPENDIX_CUT;
		return 0;
	}
	TRY(read_section(input, budget, place, &bytes, "appendix", err));
	capture->appendix = appendix_load(&capture->features, bytes.data, bytes.size);
	return features_failed(&capture->features) ? error_no_memory(err) : 0;
}

static int read_features(struct input *input, const struct file_header *header,
			 struct section_budget *budget, struct error *err)
{
	struct capture *capture = input->capture;
	struct file_section table = { header->data.offset + header->data.size,
				      feature_bits_count(header->features) * sizeof(table) };
	uint64_t spent = budget->spent;

	if (!input_holds(input, header->data))
		return input_cut(input, header->data.offset, "data", err);
	capture->table = table.size ? TABLE_WHOLE : TABLE_ABSENT;
	budget->furthest = MAX(budget->furthest, table.offset);
	TRY(read_bodies(input, header, budget, table, err));
	TRY(read_appendix(input, budget, err));
	capture->feature_bytes = budget->spent - spent;
	capture->trailing_bytes = capture->size - budget->furthest;
	return 0;
}

static int read_file_format(struct input *input, uint64_t header_size, struct file_header *ret,
			    struct error *err)
{
	struct capture *capture = input->capture;
	struct file_header header = { 0 };
	struct section_budget budget = { 0 };

	TRY(input_fill(input, header_size, err));
	if (window_left(&input->raw) < header_size)
		return input_cut(input, 0, "header", err);
	memcpy(&header, window_next(&input->raw), header_size);
	TRY(read_attrs(input, &header, &budget, err));
	if (header.data.offset < header_size)
		return input_damaged(input, offsetof(struct file_header, data), err,
				     "the data begins inside the header");
	capture->data = header.data;
	*ret = header;

	int rc = read_features(input, &header, &budget, err);

	if (input->salvage && rc == -EBADMSG) {
		features_done(&capture->features);
		capture->table = TABLE_BAD;
		*err = (struct error){ 0 };
		return 0;
	}
	if (!input->salvage && !header.data.size &&
	    (rc == -EBADMSG || (capture->table == TABLE_ABSENT && capture->trailing_bytes)))
		return input_damaged(input, offsetof(struct file_header, data.size), err,
				     "the size of the data is 0, so its recorder did not finish");
	TRY(rc);
	input_seek(input, header.data);
	return 0;
}

bool header_adopt_table(struct input *input, struct file_header header, uint64_t offset,
			bool may_trail)
{
	struct capture *capture = input->capture;
	struct section_budget budget = { 0 };
	struct error ignored;

	header.data.size = offset - header.data.offset;
	if (read_features(input, &header, &budget, &ignored) == 0 &&
	    capture->table == TABLE_WHOLE && !budget.gaps &&
	    (may_trail || !capture->trailing_bytes))
		return true;
	features_done(&capture->features);
	capture->table = TABLE_BAD;
	return false;
}

static int check_start(struct input *input, struct pipe_header *ret, struct error *err)
{
	const char *name = input->capture->name;
	struct pipe_header start = { 0 };

	TRY(input_fill(input, sizeof(start), err));
	if (!window_left(&input->raw))
		return error_plain(err, EBADMSG, "%s is empty", name);
	memcpy(&start, window_next(&input->raw), MIN(sizeof(start), window_left(&input->raw)));
	if (start.magic == bswap_64(FILE_MAGIC) ||
	    (start.magic == FIRST_MAGIC && start.size > UINT32_MAX)) {
		int rc = error_plain(err, ENOTSUP,
				     "%s is in the other byte order, which is not supported", name);

		error_hint(err, "read it with perf, or on the kind of machine that recorded it");
		return rc;
	}
	if (start.magic != FILE_MAGIC && start.magic != FIRST_MAGIC)
		return error_plain(err, EBADMSG,
				   "%s is not a perf.data file: PERFILE2 is missing at offset 0",
				   name);
	if (window_left(&input->raw) < sizeof(start))
		return input_cut(input, 0, "header", err);
	if (start.size != sizeof(start) && start.size != HEADER_SIZE_FIRST &&
	    start.size != sizeof(struct file_header))
		return input_damaged(input, offsetof(struct file_header, size), err,
				     "no perf.data header has the size %" PRIu64, start.size);
	*ret = start;
	return 0;
}

static int check_supported(const struct capture *capture, struct error *err)
{
	const struct compression_feature *compression =
		features_body(&capture->features, FEATURE_COMPRESSED, sizeof(*compression));

	if (features_has(&capture->features, FEATURE_DIR_FORMAT)) {
		int rc = error_plain(err, ENOTSUP,
				     "%s is part of a directory capture, which is not supported",
				     capture->name);

		error_hint(err, "record without --threads, or read it with perf");
		return rc;
	}
	if (compression && compression->type > COMPRESSION_ZSTD)
		return error_plain(err, ENOTSUP,
				   "%s is compressed with method %" PRIu32
				   ", and only zstd is supported",
				   capture->name, compression->type);
	return 0;
}

int header_read(struct input *input, struct file_header *ret, struct error *err)
{
	struct capture *capture = input->capture;
	struct pipe_header start = { 0 };

	TRY(check_start(input, &start, err));
	capture->pipe = start.size == sizeof(start);
	if (!capture->seekable && (!capture->pipe || input->salvage))
		TRY(input_spool(input, err));
	return capture->pipe ? input_take(input, sizeof(start), NULL, "header", err)
			     : read_file_format(input, start.size, ret, err);
}

int header_finish(struct input *input, struct error *err)
{
	struct capture *capture = input->capture;

	if (!capture->schema.count)
		return input_damaged(input, input->offset, err, "no event has been described");
	if (capture->pipe)
		capture->data.offset = input->offset;
	TRY(check_supported(capture, err));
	if (features_name_events(&capture->features, &capture->schema) < 0)
		return error_no_memory(err);
	return 0;
}

static int take_attr(struct input *input, struct feature_cursor body, uint64_t offset,
		     struct error *err)
{
	struct feature_cursor start = body;

	if (input->capture->data.offset)
		return error_plain(err, ENOTSUP,
				   "%s adds an event after its data has begun, at offset %" PRIu64
				   ", which is not supported",
				   input->capture->name, offset);
	feature_take_u32(&start); /* the type */

	uint32_t size = feature_take_u32(&start) ?: PERF_ATTR_SIZE_VER0;
	const uint8_t *attr = feature_take(&body, size);

	if (!attr || size < PERF_ATTR_SIZE_VER0)
		return input_damaged(input, offset, err,
				     "an event's attr has the impossible size %" PRIu32, size);
	return add_event(input, attr, size, body.at, body.left / 8, err);
}

static int check_feature(struct input *input, unsigned bit, uint64_t offset, struct error *err)
{
	if (input->capture->features.bodies[bit].failed)
		return error_no_memory(err);
	if (!feature_is_sound(&input->capture->features, bit))
		return input_damaged(input, offset, err, "the feature %s is malformed",
				     feature_name(bit).text);
	return 0;
}

static int load_pieces(struct input *input, struct error *err)
{
	struct capture *capture = input->capture;
	struct buf *pieces = &input->appendix_pieces;

	if (input->appendix_is_final)
		return 0;
	capture->appendix = appendix_load(&capture->features, pieces->data, pieces->size);
	if (pieces->failed || features_failed(&capture->features))
		return error_no_memory(err);
	if (capture->appendix != APPENDIX_CUT)
		buf_clear(pieces);
	return 0;
}

static int take_feature(struct input *input, struct feature_cursor body, uint64_t offset,
			struct error *err)
{
	uint64_t bit = feature_take_u64(&body);

	if (body.overrun || bit >= FEATURE_BITS)
		return input_damaged(input, offset, err, "a feature has no valid number");
	if (bit == FEATURE_HOSTNAME && appendix_take_piece(body, &input->appendix_pieces))
		return load_pieces(input, err);
	/* An empty one ends the features, under a number that depends on perf's version. */
	if (!body.left && bit != FEATURE_BRANCH_STACK && bit != FEATURE_STAT)
		return 0;
	buf_add(features_begin(&input->capture->features, (unsigned)bit), body.at, body.left);
	TRY(check_feature(input, (unsigned)bit, offset, err));
	if (bit == FEATURE_EVENT_DESC &&
	    features_name_events(&input->capture->features, &input->capture->schema) < 0)
		return error_no_memory(err);
	return 0;
}

static int take_tracing_data(struct input *input, struct feature_cursor body, uint64_t offset,
			     struct error *err)
{
	uint32_t size = feature_take_u32(&body);

	if (body.overrun)
		return input_damaged(input, offset, err, "the tracing data has no size");
	TRY(input_take(input, size, features_begin(&input->capture->features, FEATURE_TRACING_DATA),
		       "tracing data", err));
	return check_feature(input, FEATURE_TRACING_DATA, offset, err);
}

int header_take_record(struct input *input, struct error *err)
{
	struct perf_event_header header = window_header(&input->raw);
	struct feature_cursor body = { window_next(&input->raw) + sizeof(header),
				       header.size - sizeof(header) };
	uint64_t offset = input->offset;

	input_consume(input, header.size);
	if (header.type == RECORD_HEADER_ATTR)
		return take_attr(input, body, offset, err);
	if (header.type == RECORD_HEADER_FEATURE)
		return take_feature(input, body, offset, err);
	return take_tracing_data(input, body, offset, err);
}
