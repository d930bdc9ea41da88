#include "writer/compressor.h"

#include <zstd.h>

#include "common/record.h"

#define BATCH_SIZE (512 * KIB)
#define PIECE_SIZE (63 * KIB) /* even if it does not compress, it fits in one record */
#define IDLE_BATCHES 2

struct lane {
	struct worker *worker;
	ZSTD_CCtx *stream; /* the worker's */
};

struct batch {
	struct job job;
	struct compressor *compressor;
	ZSTD_CCtx *stream;
	struct batch *next; /* the one sent off after it */
	struct buf in, out;
	int mark, failure;
	bool compressed;
};

struct compressor {
	struct loop *loop;
	const struct schema *schema;
	compressor_output_fn *output;
	void *context;
	struct batch *filling;
	struct batch *idle[IDLE_BATCHES];
	size_t idle_count;
	uint64_t backlog;
	struct batch *oldest, *newest; /* sent off, and not yet output */
	size_t lane_count;
	struct lane lanes[];
};

static void batch_free(struct batch *batch)
{
	if (batch) {
		buf_done(&batch->in);
		buf_done(&batch->out);
	}
	free(batch);
}

static int compress_piece(struct batch *batch, const void *data, size_t size)
{
	struct perf_event_header header = { RECORD_COMPRESSED };
	uint8_t *record = buf_extend(&batch->out, RECORD_SIZE_MAX);

	if (!record)
		return -ENOMEM;

	ZSTD_inBuffer in = { data, size, 0 };
	ZSTD_outBuffer out = { record, RECORD_SIZE_MAX, sizeof(header) };
	/* A reader has one decoder, so open frames cannot take turns. */
	ZSTD_EndDirective end = batch->compressor->lane_count > 1 ? ZSTD_e_end : ZSTD_e_flush;
	size_t left = ZSTD_compressStream2(batch->stream, &out, &in, end);

	if (left)
		return ZSTD_isError(left) ? -ENOMEM : -EOVERFLOW;
	header.size = (uint16_t)out.pos;
	__builtin_memcpy(record, &header, sizeof(header));
	batch->out.size -= RECORD_SIZE_MAX - out.pos;
	return 0;
}

/* Only a single record can be longer than a piece. */
static int compress_run(struct batch *batch, const uint8_t *from, const uint8_t *to)
{
	for (; from < to; from += MIN((size_t)(to - from), PIECE_SIZE))
		TRY(compress_piece(batch, from, MIN((size_t)(to - from), PIECE_SIZE)));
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

static int compress_batch(struct batch *batch)
{
	const uint8_t *run = batch->in.data;

	if (!batch->in.size)
		return 0;
	record_for_each(record, batch->in.data, batch->in.size) {
		const uint8_t *at = (const uint8_t *)record;
		bool plain = stays_plain(batch->compressor->schema, record);

		if (plain || (size_t)(at - run) + record->size > PIECE_SIZE) {
			TRY(compress_run(batch, run, at));
			run = at;
		}
		if (plain) {
			buf_add(&batch->out, record, record->size);
			run += record->size;
		}
	}
	TRY(compress_run(batch, run, batch->in.data + batch->in.size));
	return batch->out.failed ? -ENOMEM : 0;
}

static void batch_run(struct job *job)
{
	struct batch *batch = CONTAINER_OF(job, struct batch, job);

	batch->failure = -compress_batch(batch);
}

static void output_oldest(struct compressor *compressor)
{
	struct batch *batch = compressor->oldest;

	compressor->oldest = TAKE(batch->next);
	batch->compressed = false;
	compressor->backlog -= batch->in.size;
	compressor->output(compressor->context, batch->out.data, batch->out.size, batch->mark,
			   batch->failure);
	buf_clear(&batch->in);
	buf_clear(&batch->out);
	if (compressor->idle_count < IDLE_BATCHES)
		compressor->idle[compressor->idle_count++] = batch;
	else
		batch_free(batch);
}

static void batch_done(struct job *job)
{
	struct batch *batch = CONTAINER_OF(job, struct batch, job);
	struct compressor *compressor = batch->compressor;

	batch->compressed = true;
	while (compressor->oldest && compressor->oldest->compressed)
		output_oldest(compressor);
}

static int set_up(struct lane *lane, struct loop *loop, int level, struct error *err)
{
	lane->stream = ZSTD_createCCtx();
	if (!lane->stream)
		return error_no_memory(err);
	if (ZSTD_isError(ZSTD_CCtx_setParameter(lane->stream, ZSTD_c_compressionLevel, level)))
		return error_plain(err, EINVAL, "zstd has no level %d", level);
	TRY(worker_new("lrec-zstd", &lane->worker, err));
	return loop_watch_worker(loop, lane->worker, err);
}

int compressor_new(struct loop *loop, const struct schema *schema, int level, unsigned workers,
		   compressor_output_fn *output, void *context, struct compressor **ret,
		   struct error *err)
{
	size_t count = MAX(workers, 1U);
	struct compressor *compressor =
		calloc(1, sizeof(*compressor) + count * sizeof(struct lane));
	int rc = 0;

	if (!compressor)
		return error_no_memory(err);
	*compressor = (struct compressor){ .loop = loop,
					   .schema = schema,
					   .output = output,
					   .context = context,
					   .lane_count = count };
	for (size_t i = 0; i < count && rc == 0; i++)
		rc = set_up(&compressor->lanes[i], loop, level, err);
	if (rc < 0)
		compressor_free(compressor);
	else
		*ret = compressor;
	return rc;
}

void compressor_free(struct compressor *compressor)
{
	if (!compressor)
		return;
	for (size_t i = 0; i < compressor->lane_count; i++) {
		struct lane *lane = &compressor->lanes[i];

		if (lane->worker)
			loop_unwatch(compressor->loop, worker_fd(lane->worker));
		worker_free(lane->worker);
		ZSTD_freeCCtx(lane->stream);
	}
	batch_free(compressor->filling);
	while (compressor->idle_count)
		batch_free(compressor->idle[--compressor->idle_count]);
	free(compressor);
}

static int begin_batch(struct compressor *compressor)
{
	if (!compressor->filling && compressor->idle_count)
		compressor->filling = compressor->idle[--compressor->idle_count];
	if (!compressor->filling)
		compressor->filling = calloc(1, sizeof(struct batch));
	return compressor->filling ? 0 : -ENOMEM;
}

int compressor_add(struct compressor *compressor, const struct iovec *pieces, size_t count)
{
	TRY(begin_batch(compressor));

	struct buf *in = &compressor->filling->in;
	size_t before = in->size;

	for (size_t i = 0; i < count; i++)
		buf_add(in, pieces[i].iov_base, pieces[i].iov_len);
	if (in->failed)
		return -ENOMEM;
	compressor->backlog += in->size - before;
	return in->size + PIECE_SIZE > BATCH_SIZE ? compressor_flush(compressor, 0) : 0;
}

/* The first of the least busy, so that a further thread starts only when the others are behind. */
static struct lane *choose_lane(struct compressor *compressor)
{
	struct lane *best = compressor->lanes;

	for (size_t i = 1; i < compressor->lane_count; i++)
		if (worker_pending(compressor->lanes[i].worker) < worker_pending(best->worker))
			best = &compressor->lanes[i];
	return best;
}

int compressor_flush(struct compressor *compressor, int mark)
{
	TRY(begin_batch(compressor));
	if (!mark && !compressor->filling->in.size)
		return 0;

	struct batch *batch = TAKE(compressor->filling);
	struct lane *lane = choose_lane(compressor);

	batch->job = (struct job){ batch_run, batch_done };
	batch->compressor = compressor;
	batch->mark = mark;
	batch->stream = lane->stream;
	*(compressor->oldest ? &compressor->newest->next : &compressor->oldest) = batch;
	compressor->newest = batch;
	worker_submit(lane->worker, &batch->job);
	return 0;
}

void compressor_wait(struct compressor *compressor)
{
	for (size_t i = 0; i < compressor->lane_count; i++)
		worker_wait(compressor->lanes[i].worker, -1);
}

uint64_t compressor_backlog(const struct compressor *compressor)
{
	return compressor->backlog;
}

uint64_t compressor_bound(uint64_t size)
{
	/* At worst each record of 32 bytes goes alone, with 17 bytes of headers. */
	return size + size * 2 / 3 + 32;
}
