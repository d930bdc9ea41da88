#include "writer/encoder.h"

#include <stdatomic.h>
#include <zstd.h>

#include "common/record.h"

/* Whole records are compressed and flushed together, as a unit. A short unit fits in one COMPRESSED
 * record even if it does not compress. A long one is an eighth faster, since zstd makes tables for
 * each flush, but may need two. perf gives up at a record that decodes to nothing, so a long unit
 * leads with a tiny block of its own. */
#define PAYLOAD_MOST (RECORD_SIZE_MAX - sizeof(struct perf_event_header))
#define SHORT_UNIT (63 * KIB)
#define LONG_UNIT (2 * SHORT_UNIT)
#define LEAD_SIZE sizeof(struct perf_event_header)

/* After damage, decoding can resume only at the start of a frame. */
#define FRAME_SIZE (32 * MIB)

/* The fast levels look back over only 60 stack copies or so. Four times as many give a sixth less
 * output in the same time. Level 3 and those above it already look this far. */
#define STACKS_WINDOW_LOG 21
#define FAST_LEVEL_MOST 2

/* Each checkpoint is a flush. Under this many samples a second its tables are a large share of the
 * output, and zstd's next strategy makes up for them in almost no time. */
#define TRICKLE_RATE 1000
#define TRICKLE_CHAIN_LOG 13

struct zstd_encoder {
	const struct schema *schema;
	ZSTD_CCtx *stream;
	bool framed;
	bool slow;           /* its level is above ENCODER_QUICK_LEVEL_MOST */
	atomic_bool hurried; /* the only member that another thread sets */
	uint64_t frame_size; /* of the input so far */
	uint64_t busy_ns;

	/* The unit under way: what zstd has taken for it, and what it has given. */
	size_t unit_most, taken;
	ZSTD_outBuffer given;
	uint8_t payload[2 * PAYLOAD_MOST];
};

static bool is_trickle(const struct schema *schema)
{
	uint64_t rate = 0;

	for (size_t i = 0; i < schema->count; i++) {
		const struct perf_event_attr *attr = &schema->events[i]->attr.perf;

		if (schema_event_is_dummy(schema->events[i]))
			continue;
		if (!attr->freq || attr->sample_freq >= TRICKLE_RATE)
			return false;
		rate += attr->sample_freq * schema->events[i]->id_count;
	}
	return rate < TRICKLE_RATE;
}

/* Any zstd takes these, and the stream is valid without them. */
static void tune_fast_level(struct zstd_encoder *encoder)
{
	if (schema_has_stacks(encoder->schema)) {
		ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_windowLog, STACKS_WINDOW_LOG);
	} else if (is_trickle(encoder->schema)) {
		ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_strategy, ZSTD_dfast);
		ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_chainLog, TRICKLE_CHAIN_LOG);
		ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_minMatch, 5);
	}
}

static int set_up(struct zstd_encoder *encoder, int level, struct error *err)
{
	encoder->stream = ZSTD_createCCtx();
	if (!encoder->stream)
		return error_no_memory(err);
	/* zstd would take the nearest level in silence. */
	if (level > ZSTD_maxCLevel() ||
	    ZSTD_isError(ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_compressionLevel, level)))
		return error_plain(err, EINVAL, "zstd has no level %d", level);
	if (level <= FAST_LEVEL_MOST)
		tune_fast_level(encoder);
	return 0;
}

int encoder_new(const struct schema *schema, int level, bool framed, struct zstd_encoder **ret,
		struct error *err)
{
	struct zstd_encoder *encoder = calloc(1, sizeof(*encoder));

	if (!encoder)
		return error_no_memory(err);
	encoder->schema = schema;
	encoder->framed = framed;
	encoder->slow = level > ENCODER_QUICK_LEVEL_MOST;
	encoder->unit_most = SHORT_UNIT;
	encoder->given = (ZSTD_outBuffer){ encoder->payload, sizeof(encoder->payload), 0 };

	int rc = set_up(encoder, level, err);

	if (rc < 0)
		encoder_free(encoder);
	else
		*ret = encoder;
	return rc;
}

void encoder_free(struct zstd_encoder *encoder)
{
	if (encoder)
		ZSTD_freeCCtx(encoder->stream);
	free(encoder);
}

static int compress(struct zstd_encoder *encoder, const void *data, size_t size,
		    ZSTD_EndDirective how)
{
	ZSTD_inBuffer in = { data, size, 0 };
	size_t left;

	do
		left = ZSTD_compressStream2(encoder->stream, &encoder->given, &in, how);
	while (!ZSTD_isError(left) && in.pos < size && encoder->given.pos < encoder->given.size);
	if (ZSTD_isError(left))
		return -ENOMEM;
	encoder->taken += size;
	return in.pos < size || (left && how != ZSTD_e_continue) ? -EOVERFLOW : 0;
}

static void emit_unit(struct zstd_encoder *encoder, struct buf *out)
{
	for (size_t at = 0; at < encoder->given.pos; at += PAYLOAD_MOST) {
		size_t size = MIN(encoder->given.pos - at, PAYLOAD_MOST);
		struct perf_event_header header = { RECORD_COMPRESSED, 0,
						    (uint16_t)(sizeof(header) + size) };

		buf_add(out, &header, sizeof(header));
		buf_add(out, encoder->payload + at, size);
	}
	encoder->taken = encoder->given.pos = 0;
}

/* Adds to the unit, which zstd only copies until it is told to `end`. */
static int put(struct zstd_encoder *encoder, const uint8_t *data, size_t size, bool end,
	       struct buf *out)
{
	if (!size && (!end || !encoder->taken))
		return 0;
	if (!encoder->taken && encoder->unit_most == LONG_UNIT) {
		TRY(compress(encoder, data, LEAD_SIZE, ZSTD_e_flush));
		data += LEAD_SIZE;
		size -= LEAD_SIZE;
	}
	if (!end)
		return compress(encoder, data, size, ZSTD_e_continue);

	uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
	bool speeds_up = encoder->slow && atomic_load(&encoder->hurried);
	bool ends_frame = encoder->framed || speeds_up || encoder->frame_size >= FRAME_SIZE;

	TRY(compress(encoder, data, size, ends_frame ? ZSTD_e_end : ZSTD_e_flush));
	if (speeds_up) { /* the level can change only between frames */
		ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_compressionLevel, 1);
		encoder->slow = false;
	}
	encoder->frame_size = ends_frame ? 0 : encoder->frame_size + encoder->taken;
	encoder->busy_ns += clock_ns(CLOCK_MONOTONIC) - start_ns;
	/* A frame whose size zstd knows from the start needs smaller tables. */
	encoder->unit_most =
		encoder->taken > SHORT_UNIT / 2 && !encoder->framed ? LONG_UNIT : SHORT_UNIT;
	emit_unit(encoder, out);
	return out->failed ? -ENOMEM : 0;
}

static bool fits(const struct zstd_encoder *encoder, size_t size)
{
	return encoder->taken + size <= encoder->unit_most;
}

/* Ends the unit with `run`, and makes the next one large enough for `record`. */
static int end_before(struct zstd_encoder *encoder, const void *run,
		      const struct perf_event_header *record, struct buf *out)
{
	TRY(put(encoder, run, (size_t)((const char *)record - (const char *)run), true, out));
	if (!fits(encoder, record->size))
		encoder->unit_most = LONG_UNIT;
	return 0;
}

/* Some readers ignore a compressed FINISHED_ROUND, or shuffle compressed records of time 0. */
static bool stays_plain(const struct schema *schema, const struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_SAMPLE)
		return false;

	const struct schema_event *event = record_event(schema, record);

	return !event || (event->trailer_time_back && !record_time(event, record));
}

int encoder_add(struct zstd_encoder *encoder, const void *data, size_t size, bool flush,
		struct buf *out)
{
	size_t put_up_to = 0;

	for (size_t at = 0; at < size; at += record_at(data, at)->size) {
		const struct perf_event_header *record = record_at(data, at);
		bool plain = stays_plain(encoder->schema, record);

		if (plain || !fits(encoder, at - put_up_to + record->size)) {
			TRY(end_before(encoder, record_at(data, put_up_to), record, out));
			put_up_to = at;
		}
		if (plain) {
			buf_add(out, record, record->size);
			put_up_to += record->size;
		}
	}
	if (out->failed)
		return -ENOMEM;
	return put(encoder, size ? (const uint8_t *)data + put_up_to : NULL, size - put_up_to,
		   flush, out);
}

int encoder_add_pieces(struct zstd_encoder *encoder, const struct iovec *pieces, size_t count,
		       struct buf *out)
{
	const struct perf_event_header *sample = pieces[0].iov_base;

	if (!fits(encoder, sample->size))
		TRY(end_before(encoder, sample, sample, out));
	for (size_t i = 0; i < count; i++)
		TRY(put(encoder, pieces[i].iov_base, pieces[i].iov_len, false, out));
	return 0;
}

void encoder_hurry(struct zstd_encoder *encoder)
{
	atomic_store(&encoder->hurried, true);
}

bool encoder_may_continue(const struct perf_event_header *record)
{
	return record->type == RECORD_COMPRESSED && record->size == RECORD_SIZE_MAX;
}

size_t encoder_backlog(const struct zstd_encoder *encoder)
{
	return encoder->taken;
}

uint64_t encoder_take_busy_ns(struct zstd_encoder *encoder)
{
	uint64_t busy_ns = encoder->busy_ns;

	encoder->busy_ns = 0;
	return busy_ns;
}

uint64_t encoder_bound(uint64_t size)
{
	/* At worst each record of 32 bytes goes alone, with 20 bytes of headers. */
	return size + size * 2 / 3 + 32;
}
