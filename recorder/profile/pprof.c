/* pprof's profile.proto, gzipped. It needs only two of protobuf's wire types. */
#include <ctype.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "common/text.h"
#include "recorder/profile/places.h"
#include "recorder/profile/view.h"

enum profile_field {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE,
	PROFILE_MAPPING,
	PROFILE_LOCATION,
	PROFILE_FUNCTION,
	PROFILE_STRING,
	PROFILE_TIME = 9,
	PROFILE_DURATION,
	PROFILE_PERIOD_TYPE,
	PROFILE_PERIOD,
};

enum {
	SAMPLE_LOCATIONS = 1,
	SAMPLE_VALUES,
	SAMPLE_LABEL
};
enum {
	MAPPING_ID = 1,
	MAPPING_START,
	MAPPING_LIMIT,
	MAPPING_OFFSET,
	MAPPING_FILE,
	MAPPING_BUILD_ID,
	MAPPING_HAS_FUNCTIONS,
	MAPPING_HAS_FILES,
	MAPPING_HAS_LINES,
	MAPPING_HAS_INLINED
};
enum {
	LOCATION_ID = 1,
	LOCATION_MAPPING,
	LOCATION_ADDRESS,
	LOCATION_LINE
};
enum {
	FUNCTION_ID = 1,
	FUNCTION_NAME,
	FUNCTION_FILE = 4,
	FUNCTION_FIRST_LINE
};

#define GZIP_WINDOW (15 + 16)
#define GZIP_CHUNK (256 * KIB)

struct encoder {
	struct labels *labels;
	struct labels strings;              /* a label's id is its index in the string table */
	struct hashmap mappings, functions; /* to their ids */
	bool has_states;
	bool *located; /* by label */
	struct buf profile, message, inner;
};

static void add_varint(struct buf *out, uint64_t value)
{
	uint8_t bytes[10];
	size_t size = 0;

	for (; value > 0x7f; value >>= 7)
		bytes[size++] = (uint8_t)(value | 0x80);
	bytes[size++] = (uint8_t)value;
	buf_add(out, bytes, size);
}

static void add_number(struct buf *out, unsigned field, uint64_t value)
{
	add_varint(out, field << 3);
	add_varint(out, value);
}

/* Moves `body` into a field of `out`. */
static void add_body(struct buf *out, unsigned field, struct buf *body)
{
	add_varint(out, field << 3 | 2);
	add_varint(out, body->size);
	buf_add(out, body->data, body->size);
	out->failed |= body->failed;
	buf_clear(body);
}

/* A message whose fields 1 and 2 are numbers: a value's type, a label, or a function. */
static void add_pair(struct encoder *encoder, struct buf *out, unsigned field, uint64_t first,
		     uint64_t second)
{
	add_number(&encoder->inner, 1, first);
	add_number(&encoder->inner, 2, second);
	add_body(out, field, &encoder->inner);
}

static uint32_t string(struct encoder *encoder, const char *text)
{
	return labels_add(&encoder->strings, (struct label){ text });
}

/* Returns whether the key is new. */
static bool get_id(struct encoder *encoder, struct hashmap *ids, uint64_t key, uint64_t *ret)
{
	uint64_t *id = hashmap_get_or_add(ids, key, sizeof(*id));
	bool is_new = id && !*id;

	encoder->profile.failed |= !id;
	if (is_new)
		*id = ids->count;
	*ret = id ? *id : 0;
	return is_new;
}

/* A mapping that claims to have its functions keeps pprof from looking for the file. Addresses are
 * those of the image's own headers, so they are the same in every process. */
static uint64_t get_mapping(struct encoder *encoder, const char *path,
			    const struct code_place *place)
{
	uint32_t file = string(encoder, path);
	struct buf *out = &encoder->inner;
	uint64_t id;

	if (!get_id(encoder, &encoder->mappings, place ? (uintptr_t)place->range : 2 * file + 1,
		    &id))
		return id;
	add_number(out, MAPPING_ID, id);
	add_number(out, MAPPING_FILE, file);
	add_number(out, MAPPING_HAS_FUNCTIONS, true);
	if (place) {
		add_number(out, MAPPING_START, place->range->address);
		add_number(out, MAPPING_LIMIT, place->range->address + place->range->size);
		add_number(out, MAPPING_OFFSET, place->range->offset);
	}
	if (place && !build_id_is_unknown(&place->image->id))
		add_number(out, MAPPING_BUILD_ID,
			   string(encoder, build_id_format(&place->image->id).text));
	for (unsigned field = MAPPING_HAS_FILES;
	     place && place->image->lines && field <= MAPPING_HAS_INLINED; field++)
		add_number(out, field, true);
	add_body(&encoder->profile, PROFILE_MAPPING, out);
	return id;
}

/* pprof marks inlined functions by itself. */
static void add_line(struct encoder *encoder, uint32_t function, const struct place_line *line)
{
	const struct label *title =
		label_at(encoder->labels, label_at(encoder->labels, function)->title);
	uint32_t file = string(encoder, line->file);
	struct buf *out = &encoder->inner;
	uint64_t id;

	if (get_id(encoder, &encoder->functions, (uint64_t)function << 32 | file, &id)) {
		AUTO_FREE char *name = strndup(title->name, unmarked_length(title->name));

		out->failed |= !name;
		add_number(out, FUNCTION_ID, id);
		add_number(out, FUNCTION_NAME, string(encoder, name ?: ""));
		if (file) {
			add_number(out, FUNCTION_FILE, file);
			add_number(out, FUNCTION_FIRST_LINE, line->first_line);
		}
		add_body(&encoder->profile, PROFILE_FUNCTION, out);
	}
	add_pair(encoder, &encoder->message, LOCATION_LINE, id, line->line);
}

/* A location has its label's id plus 1. */
static void add_location(struct encoder *encoder, const struct label *label)
{
	const struct code_place *place = place_of(label);

	add_number(&encoder->message, LOCATION_ID, label->id + 1);
	add_number(&encoder->message, LOCATION_MAPPING, get_mapping(encoder, label->detail, place));
	if (place)
		add_number(&encoder->message, LOCATION_ADDRESS, place->address);
	else
		add_line(encoder, label->id, &(struct place_line){ "" });
	for (const struct place_line *line = place ? place->line : NULL; line; line = line->caller)
		add_line(encoder, place_function(place, line), line);
	add_body(&encoder->profile, PROFILE_LOCATION, &encoder->message);
	encoder->located[label->id] = true;
}

static void add_sample(struct encoder *encoder, const uint32_t *tags, const struct stack *stack,
		       bool counted)
{
	for (size_t i = 0; i < stack->depth; i++)
		if (!encoder->located[stack->frames[i]])
			add_location(encoder, label_at(encoder->labels, stack->frames[i]));
	for (size_t i = 0; i < stack->depth; i++)
		add_varint(&encoder->inner, stack->frames[i] + 1);
	add_body(&encoder->message, SAMPLE_LOCATIONS, &encoder->inner);
	if (counted)
		add_varint(&encoder->inner, stack->samples);
	add_varint(&encoder->inner, MIN(stack->weight, INT64_MAX));
	add_body(&encoder->message, SAMPLE_VALUES, &encoder->inner);
	add_pair(encoder, &encoder->message, SAMPLE_LABEL, string(encoder, "comm"),
		 string(encoder, label_at(encoder->labels, stack->comm)->name));
	if (encoder->has_states)
		add_pair(encoder, &encoder->message, SAMPLE_LABEL, string(encoder, "state"),
			 string(encoder, state_names[stack->state]));
	for (uint32_t i = 0; stack->tags && i < tags[stack->tags - 1]; i++) {
		const struct label *tag = label_at(encoder->labels, tags[stack->tags + i]);
		uint32_t key = string(encoder, tag->name);

		add_pair(encoder, &encoder->message, SAMPLE_LABEL, key,
			 string(encoder, tag->detail));
	}
	add_body(&encoder->profile, PROFILE_SAMPLE, &encoder->message);
}

/* Profile stores know CPU time by "cpu", and make a metric's name of any other type. Pyroscope
 * refuses one with a dash, and a colon divides its own names. */
static uint32_t type_of(struct encoder *encoder, const struct profile_event *event)
{
	AUTO(buf_done) struct buf name = { 0 };
	bool is_cpu = event->in_ns && !event->has_waits;

	for (const char *at = is_cpu ? "cpu" : event->is_wall ? "wall" : event->name; *at; at++)
		buf_add(&name, isalnum((unsigned char)*at) ? at : "_", 1);
	encoder->profile.failed |= name.failed;
	return string(encoder, buf_text(&name));
}

static void encode(struct encoder *encoder, const struct profile *profile,
		   const struct profile_event *event)
{
	struct buf *out = &encoder->profile;

	string(encoder, ""); /* must be the first */
	get_mapping(encoder, "",
		    NULL); /* pprof takes the first for the program, and there may be many */

	uint32_t type = type_of(encoder, event);
	uint32_t unit = string(encoder, event->in_ns ? "nanoseconds" : "count");
	bool counted = !profile->compact && !event->has_waits;

	if (counted)
		add_pair(encoder, out, PROFILE_SAMPLE_TYPE, string(encoder, "samples"),
			 string(encoder, "count"));
	add_pair(encoder, out, PROFILE_SAMPLE_TYPE, type, unit);
	add_pair(encoder, out, PROFILE_PERIOD_TYPE, type, unit);
	if (counted)
		add_number(out, PROFILE_PERIOD,
			   event->samples ? event->weight / event->samples : 0);
	if (profile->first_wall)
		add_number(out, PROFILE_TIME, profile->first_wall);
	add_number(out, PROFILE_DURATION,
		   profile->first_wall ? profile->last_wall - profile->first_wall
				       : profile->last_time - profile->first_time);
	stacks_for_each(stack, event)
		add_sample(encoder, profile->tags, stack, counted);
	/* pprof prints names as they are. */
	for (size_t i = 0; i < encoder->strings.count; i++) {
		text_add_printable(&encoder->message, encoder->strings.items[i]->name);
		add_body(out, PROFILE_STRING, &encoder->message);
	}
	out->failed |= encoder->strings.failed;
}

static void add_gzipped(struct buf *out, const struct buf *plain)
{
	z_stream stream = { .next_in = plain->data };
	int rc = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, 8,
			      Z_DEFAULT_STRATEGY);

	while (rc == Z_OK && (stream.next_out = buf_extend(out, GZIP_CHUNK))) {
		size_t left = plain->size - stream.total_in;

		stream.avail_in = (uInt)MIN(left, GZIP_CHUNK);
		stream.avail_out = GZIP_CHUNK;
		rc = deflate(&stream, left <= GZIP_CHUNK ? Z_FINISH : Z_NO_FLUSH);
		out->size -= stream.avail_out;
	}
	deflateEnd(&stream);
	out->failed |= rc != Z_STREAM_END || plain->failed;
}

void pprof_encode(const struct profile *profile, const struct profile_event *event, struct buf *out)
{
	AUTO_FREE bool *located = calloc(profile->labels->count + 1, sizeof(*located));
	struct encoder encoder = { profile->labels, .has_states = event->has_waits,
				   .located = located };

	encoder.profile.failed = !located;
	if (located)
		encode(&encoder, profile, event);
	buf_add(out, encoder.profile.data, encoder.profile.size);
	out->failed |= encoder.profile.failed;
	labels_done(&encoder.strings);
	hashmap_done_with_values(&encoder.mappings);
	hashmap_done_with_values(&encoder.functions);
	buf_done(&encoder.profile);
	buf_done(&encoder.message);
	buf_done(&encoder.inner);
}

struct pprof_merge view_pprof(const struct profile *profile, const struct profile_event *event,
			      struct pprof_limits limits, struct buf *out)
{
	AUTO(buf_done) struct buf plain = { 0 };
	struct pprof_merge merge = { 0 };

	if (limits.samples)
		merge = pprof_encode_within(profile, event, limits, &plain);
	else
		pprof_encode(profile, event, &plain);
	add_gzipped(out, &plain);
	return merge;
}
