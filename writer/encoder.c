#include "writer/encoder.h"

#include <stdatomic.h>
#include <zstd.h>

#include "writer/sample_order.h"
#include "writer/uncached.h"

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

/* Where stack copies shrink this much even so, ENCODER_LEVEL_AUTO gives the next frame half that
 * window and leaves its few literals as they are, for an eighth less CPU. */
#define REPETITIVE_RATIO 32

/* ENCODER_LEVEL_AUTO uses this level while records come no faster than so many bytes a second,
 * which then costs under 0.5% of a core. It saves up for bursts, and after one waits for a reserve,
 * since each change of level starts a frame. Its tables are small, for a short start and little
 * memory. */
#define THOROUGH_LEVEL 5
#define THOROUGH_RATE (256 * KIB)
#define ALLOWANCE_MOST (16 * MIB)
#define ALLOWANCE_RESERVE MIB
#define ALLOWANCE_OFFLINE (64 * MIB) /* a second's work, whatever the clock says */
#define THOROUGH_WINDOW_LOG 20
#define THOROUGH_HASH_LOG 16
#define THOROUGH_SEARCH_LOG 4

struct zstd_encoder {
	const struct schema *schema;
	ZSTD_CCtx *stream;
	bool framed;
	atomic_int level;                  /* the only member that another thread reads */
	atomic_bool hurried;               /* and the only one that it sets */
	uint64_t frame_size, frame_output; /* so far */
	bool may_skimp, skimps;
	uint64_t busy_ns;

	bool adapts;
	uint64_t allowance;    /* the bytes that may still have THOROUGH_LEVEL */
	uint64_t allowance_ns; /* when it last grew, or 0 if it never does */
	struct sample_order order;

	/* The unit under way: what zstd has taken for it, and what it has given. */
	size_t unit_most, taken;
	ZSTD_outBuffer given;
	uint8_t payload[2 * PAYLOAD_MOST];
};

/* Only between frames. Any zstd takes these, and the stream is valid without them. */
static void set_level(struct zstd_encoder *encoder, int level)
{
	ZSTD_CCtx *stream = encoder->stream;

	atomic_store(&encoder->level, level);
	ZSTD_CCtx_reset(stream, ZSTD_reset_session_and_parameters);
	ZSTD_CCtx_setParameter(stream, ZSTD_c_compressionLevel, level);
	if (encoder->skimps)
		ZSTD_CCtx_setParameter(stream, ZSTD_c_targetLength, 1);
	if (level <= FAST_LEVEL_MOST && schema_has_stacks(encoder->schema))
		ZSTD_CCtx_setParameter(stream, ZSTD_c_windowLog,
				       STACKS_WINDOW_LOG - encoder->skimps);
	if (level == THOROUGH_LEVEL && encoder->adapts) {
		ZSTD_CCtx_setParameter(stream, ZSTD_c_windowLog, THOROUGH_WINDOW_LOG);
		ZSTD_CCtx_setParameter(stream, ZSTD_c_hashLog, THOROUGH_HASH_LOG);
		ZSTD_CCtx_setParameter(stream, ZSTD_c_searchLog, THOROUGH_SEARCH_LOG);
	}
}

/* The level for what follows the unit under way. */
static int next_level(struct zstd_encoder *encoder, size_t unit_size, uint64_t now)
{
	int level = encoder_level(encoder);

	if (!encoder->adapts)
		return level > ENCODER_QUICK_LEVEL_MOST && atomic_load(&encoder->hurried) ? 1
											  : level;
	if (encoder->allowance_ns) {
		uint64_t ms = (now - encoder->allowance_ns) / NS_PER_MS;

		encoder->allowance =
			MIN(encoder->allowance + ms * THOROUGH_RATE / 1000, ALLOWANCE_MOST);
		encoder->allowance_ns += ms * NS_PER_MS;
	}
	encoder->allowance -= MIN(encoder->allowance, unit_size);
	return encoder->allowance > (level == 1 ? ALLOWANCE_RESERVE : 0) ? THOROUGH_LEVEL : 1;
}

static int set_up(struct zstd_encoder *encoder, const struct encoder_options *options,
		  struct error *err)
{
	int level = options->level;

	encoder->stream = ZSTD_createCCtx();
	if (!encoder->stream)
		return error_no_memory(err);
	/* zstd would take the nearest level in silence. */
	if (level > ZSTD_maxCLevel())
		return error_plain(err, EINVAL, "zstd has no level %d", level);
	if (level == ENCODER_LEVEL_AUTO) {
		/* Stack copies, and several workers, mean more than there is time for. */
		encoder->adapts = !options->framed && !schema_has_stacks(encoder->schema);
		encoder->may_skimp = !options->framed && !options->offline && !encoder->adapts;
		encoder->allowance = options->offline ? ALLOWANCE_OFFLINE : THOROUGH_RATE;
		encoder->allowance_ns = options->offline ? 0 : clock_ns(CLOCK_MONOTONIC);
		level = encoder->adapts ? THOROUGH_LEVEL : 1;
	}
	set_level(encoder, level);
	return 0;
}

int encoder_new(const struct schema *schema, const struct encoder_options *options,
		struct zstd_encoder **ret, struct error *err)
{
	struct zstd_encoder *encoder = calloc(1, sizeof(*encoder));

	if (!encoder)
		return error_no_memory(err);
	encoder->schema = schema;
	encoder->framed = options->framed;
	encoder->unit_most = SHORT_UNIT;
	encoder->given = (ZSTD_outBuffer){ encoder->payload, sizeof(encoder->payload), 0 };

	int rc = set_up(encoder, options, err);

	if (rc < 0)
		encoder_free(encoder);
	else
		*ret = encoder;
	return rc;
}

void encoder_free(struct zstd_encoder *encoder)
{
	if (!encoder)
		return;
	ZSTD_freeCCtx(encoder->stream);
	sample_order_done(&encoder->order);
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

static void begin_frame(struct zstd_encoder *encoder, int level)
{
	bool skimps = encoder->may_skimp &&
		      encoder->frame_size / REPETITIVE_RATIO >= encoder->frame_output;

	encoder->frame_size = encoder->frame_output = 0;
	if (level == encoder_level(encoder) && skimps == encoder->skimps)
		return;
	encoder->skimps = skimps;
	set_level(encoder, level);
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
	int level = next_level(encoder, encoder->taken + size, start_ns);
	bool ends_frame = encoder->framed || level != encoder_level(encoder) ||
			  encoder->frame_size >= FRAME_SIZE;

	TRY(compress(encoder, data, size, ends_frame ? ZSTD_e_end : ZSTD_e_flush));
	encoder->frame_size += encoder->taken;
	encoder->frame_output += encoder->given.pos;
	if (ends_frame)
		begin_frame(encoder, level);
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

static int add_in_order(struct zstd_encoder *encoder, const void *data, size_t size, bool flush,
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

static int add_held(struct zstd_encoder *encoder, bool flush, struct buf *out)
{
	size_t size = encoder->order.held.size;
	const void *sorted = size ? sample_order_take(&encoder->order, encoder->schema) : NULL;

	if (encoder->order.held.failed || (size && !sorted))
		return -ENOMEM;
	return add_in_order(encoder, sorted, size, flush, out);
}

/* Sorting saves a twentieth, and takes as long as a fast level does. */
static bool sorts(const struct zstd_encoder *encoder)
{
	return encoder->order.held.size || (encoder->adapts && encoder_level(encoder) > 1);
}

int encoder_add(struct zstd_encoder *encoder, const void *data, size_t size, bool flush,
		struct buf *out)
{
	if (!size || !sorts(encoder))
		return size ? add_in_order(encoder, data, size, flush, out)
			    : add_held(encoder, flush, out);
	record_for_each(record, data, size) {
		bool plain = stays_plain(encoder->schema, record);

		if (plain || encoder->order.held.size + record->size > encoder->unit_most)
			TRY(add_held(encoder, true, out));
		if (plain || !sorts(encoder))
			TRY(add_in_order(encoder, record, record->size, false, out));
		else
			buf_add(&encoder->order.held, record, record->size);
	}
	return flush || encoder->order.held.failed ? add_held(encoder, flush, out) : 0;
}

int encoder_add_pieces(struct zstd_encoder *encoder, const struct iovec *pieces, size_t count,
		       struct buf *out)
{
	const struct perf_event_header *sample = pieces[0].iov_base;

	TRY(add_held(encoder, false, out));
	if (!fits(encoder, sample->size))
		TRY(end_before(encoder, sample, sample, out));
	uncached_read_ahead(pieces[1].iov_base, pieces[1].iov_len);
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
	return encoder->taken + encoder->order.held.size;
}

int encoder_level(const struct zstd_encoder *encoder)
{
	return atomic_load(&encoder->level);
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
