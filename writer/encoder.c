#include "writer/encoder.h"

#include <string.h>
#include <zstd.h>

#include "common/record.h"

#define INPUT_MOST (63 * KIB) /* for one record, which holds it even if it does not compress */

/* The fast levels look back over only 60 stack copies or so. Four times as many give a sixth less
 * output in the same time. Level 3 and those above it already look this far. */
#define STACKS_WINDOW_LOG 21
#define STACKS_WINDOW_BELOW_LEVEL 3

struct encoder {
	const struct schema *schema;
	ZSTD_CCtx *stream;
	ZSTD_EndDirective record_end;
	uint64_t busy_ns;

	/* The record under way: what zstd has taken for it, and what it has given. */
	size_t taken;
	ZSTD_outBuffer given;
	uint8_t payload[RECORD_SIZE_MAX - sizeof(struct perf_event_header)];
};

static bool copies_stacks(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.sample_type & PERF_SAMPLE_STACK_USER)
			return true;
	return false;
}

static int set_up(struct encoder *encoder, int level, struct error *err)
{
	encoder->stream = ZSTD_createCCtx();
	if (!encoder->stream)
		return error_no_memory(err);
	/* zstd would take the nearest level in silence. */
	if (level > ZSTD_maxCLevel() ||
	    ZSTD_isError(ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_compressionLevel, level)))
		return error_plain(err, EINVAL, "zstd has no level %d", level);
	if (level < STACKS_WINDOW_BELOW_LEVEL && copies_stacks(encoder->schema))
		ZSTD_CCtx_setParameter(encoder->stream, ZSTD_c_windowLog, STACKS_WINDOW_LOG);
	return 0;
}

int encoder_new(const struct schema *schema, int level, bool framed, struct encoder **ret,
		struct error *err)
{
	struct encoder *encoder = calloc(1, sizeof(*encoder));

	if (!encoder)
		return error_no_memory(err);
	encoder->schema = schema;
	encoder->record_end = framed ? ZSTD_e_end : ZSTD_e_flush;
	encoder->given = (ZSTD_outBuffer){ encoder->payload, sizeof(encoder->payload), 0 };

	int rc = set_up(encoder, level, err);

	if (rc < 0)
		encoder_free(encoder);
	else
		*ret = encoder;
	return rc;
}

void encoder_free(struct encoder *encoder)
{
	if (encoder)
		ZSTD_freeCCtx(encoder->stream);
	free(encoder);
}

/* With less than a block of 128 KiB, zstd only copies it. */
static int extend_record(struct encoder *encoder, const void *data, size_t size)
{
	ZSTD_inBuffer in = { data, size, 0 };

	encoder->taken += size;
	while (in.pos < size && encoder->given.pos < encoder->given.size)
		if (ZSTD_isError(ZSTD_compressStream2(encoder->stream, &encoder->given, &in,
						      ZSTD_e_continue)))
			return -ENOMEM;
	return in.pos < size ? -EOVERFLOW : 0;
}

static int end_record(struct encoder *encoder, const void *data, size_t size, struct buf *out)
{
	if (!encoder->taken && !size)
		return 0;

	ZSTD_inBuffer in = { data, size, 0 };
	uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
	size_t left =
		ZSTD_compressStream2(encoder->stream, &encoder->given, &in, encoder->record_end);
	struct perf_event_header header = { RECORD_COMPRESSED, 0,
					    (uint16_t)(sizeof(header) + encoder->given.pos) };

	if (left)
		return ZSTD_isError(left) ? -ENOMEM : -EOVERFLOW;
	buf_add(out, &header, sizeof(header));
	buf_add(out, encoder->payload, encoder->given.pos);
	encoder->taken = encoder->given.pos = 0;
	encoder->busy_ns += clock_ns(CLOCK_MONOTONIC) - start_ns;
	return out->failed ? -ENOMEM : 0;
}

/* Only the very largest records are split between two COMPRESSED ones. */
static int put(struct encoder *encoder, const uint8_t *data, size_t size, bool end, struct buf *out)
{
	size_t room = INPUT_MOST - encoder->taken;

	if (size > room) {
		TRY(end_record(encoder, data, room, out));
		data += room;
		size -= room;
	}
	return end ? end_record(encoder, data, size, out) : extend_record(encoder, data, size);
}

/* Some readers ignore a compressed FINISHED_ROUND, or shuffle compressed records of time 0. */
static bool stays_plain(const struct schema *schema, const struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_SAMPLE)
		return false;

	const struct schema_event *event = record_event(schema, record);

	return !event || (event->trailer_time_back && !record_time(event, record));
}

int encoder_add(struct encoder *encoder, const void *data, size_t size, bool flush, struct buf *out)
{
	const uint8_t *run = data;
	size_t run_size = 0;

	if (!size)
		return flush ? end_record(encoder, NULL, 0, out) : 0;
	record_for_each(record, data, size) {
		bool plain = stays_plain(encoder->schema, record);

		if (plain || encoder->taken + run_size + record->size > INPUT_MOST) {
			TRY(put(encoder, run, run_size, true, out));
			run += run_size;
			run_size = 0;
		}
		if (plain) {
			buf_add(out, record, record->size);
			run += record->size;
		} else {
			run_size += record->size;
		}
	}
	return out->failed ? -ENOMEM : put(encoder, run, run_size, flush, out);
}

int encoder_add_pieces(struct encoder *encoder, const struct iovec *pieces, size_t count,
		       struct buf *out)
{
	const struct perf_event_header *sample = pieces[0].iov_base;

	if (encoder->taken + sample->size > INPUT_MOST)
		TRY(end_record(encoder, NULL, 0, out));
	for (size_t i = 0; i < count; i++)
		TRY(put(encoder, pieces[i].iov_base, pieces[i].iov_len, false, out));
	return 0;
}

size_t encoder_backlog(const struct encoder *encoder)
{
	return encoder->taken;
}

uint64_t encoder_take_busy_ns(struct encoder *encoder)
{
	uint64_t busy_ns = encoder->busy_ns;

	encoder->busy_ns = 0;
	return busy_ns;
}

uint64_t encoder_bound(uint64_t size)
{
	/* At worst each record of 32 bytes goes alone, with 17 bytes of headers. */
	return size + size * 2 / 3 + 32;
}
