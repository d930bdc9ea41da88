#include "writer/compressor.h"

#define BATCH_SIZE (512 * KIB)
#define IDLE_BATCHES 2

/* The caller's thread gives zstd one part in OWN_SHARE of its time, and OWN_BURST at a stretch. */
#define OWN_SHARE 4
#define OWN_BURST (4 * NS_PER_MS)

struct zstd_thread {
	struct worker *worker;
	struct zstd_encoder *encoder; /* the worker's, while it has a batch */
};

struct zstd_batch {
	struct job job;
	struct compressor *compressor;
	struct zstd_encoder *encoder;
	struct zstd_batch *next; /* the one sent off after it */
	struct buf in, out;
	int mark, failure;
	bool compressed;
};

struct compressor {
	struct loop *loop;
	struct compressor_options options;

	/* While `own`, records go straight into the first thread's encoder, and there is no batch.
	 */
	bool own;
	uint64_t rested_ns; /* when the time spent on that will have been made up for */
	struct buf own_out;

	struct zstd_batch *filling;
	struct zstd_batch *idle[IDLE_BATCHES];
	size_t idle_count;
	uint64_t backlog;
	struct zstd_batch *oldest, *newest; /* sent off, and not yet output */
	size_t thread_count;
	struct zstd_thread threads[];
};

static void batch_free(struct zstd_batch *batch)
{
	if (batch) {
		buf_done(&batch->in);
		buf_done(&batch->out);
	}
	free(batch);
}

static void batch_run(struct job *job)
{
	struct zstd_batch *batch = CONTAINER_OF(job, struct zstd_batch, job);

	batch->failure =
		-encoder_add(batch->encoder, batch->in.data, batch->in.size, true, &batch->out);
}

static void retire(struct compressor *compressor, struct zstd_batch *batch)
{
	buf_clear(&batch->in);
	buf_clear(&batch->out);
	if (compressor->idle_count < IDLE_BATCHES)
		compressor->idle[compressor->idle_count++] = batch;
	else
		batch_free(batch);
}

static void output_oldest(struct compressor *compressor)
{
	struct zstd_batch *batch = compressor->oldest;

	compressor->oldest = TAKE(batch->next);
	batch->compressed = false;
	compressor->backlog -= batch->in.size;
	compressor->options.output(compressor->options.context, batch->out.data, batch->out.size,
				   batch->mark, batch->failure);
	retire(compressor, batch);
}

static void batch_done(struct job *job)
{
	struct zstd_batch *batch = CONTAINER_OF(job, struct zstd_batch, job);
	struct compressor *compressor = batch->compressor;

	batch->compressed = true;
	while (compressor->oldest && compressor->oldest->compressed)
		output_oldest(compressor);
}

static int set_up(struct compressor *compressor, const struct schema *schema, bool offline,
		  struct error *err)
{
	struct encoder_options encoding = { compressor->options.level, compressor->thread_count > 1,
					    offline };

	for (size_t i = 0; i < compressor->thread_count; i++) {
		struct zstd_thread *thread = &compressor->threads[i];

		TRY(encoder_new(schema, &encoding, &thread->encoder, err));
		TRY(worker_new("lrec-zstd", &thread->worker, err));
		TRY(loop_watch_worker(compressor->loop, thread->worker, err));
	}
	return 0;
}

int compressor_new(struct loop *loop, const struct schema *schema,
		   const struct compressor_options *options, struct compressor **ret,
		   struct error *err)
{
	size_t count = MAX(options->workers, 1U);
	struct compressor *compressor =
		calloc(1, sizeof(*compressor) + count * sizeof(struct zstd_thread));

	if (!compressor)
		return error_no_memory(err);
	compressor->loop = loop;
	compressor->options = *options;
	compressor->options.workers_only |= count > 1 || options->level > ENCODER_QUICK_LEVEL_MOST;
	compressor->own = !compressor->options.workers_only;
	compressor->thread_count = count;

	int rc = set_up(compressor, schema, options->workers_only, err);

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
	for (size_t i = 0; i < compressor->thread_count; i++) {
		struct zstd_thread *thread = &compressor->threads[i];

		if (thread->worker)
			loop_unwatch(compressor->loop, worker_fd(thread->worker));
		worker_free(thread->worker);
		encoder_free(thread->encoder);
	}
	buf_done(&compressor->own_out);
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
		compressor->filling = calloc(1, sizeof(struct zstd_batch));
	return compressor->filling ? 0 : -ENOMEM;
}

/* The first of the least busy, so that a further thread starts only when the others are behind. */
static struct zstd_thread *choose_thread(struct compressor *compressor)
{
	struct zstd_thread *best = compressor->threads;

	for (size_t i = 1; i < compressor->thread_count; i++)
		if (worker_pending(compressor->threads[i].worker) < worker_pending(best->worker))
			best = &compressor->threads[i];
	return best;
}

static void output_own(struct compressor *compressor, int mark, int rc)
{
	struct buf *out = &compressor->own_out;

	if (out->size || mark || rc < 0)
		compressor->options.output(compressor->options.context, out->data, out->size, mark,
					   -rc);
	buf_clear(out);
}

/* Returns whether the caller's thread has had more than its share. */
static bool count_own_time(struct compressor *compressor)
{
	uint64_t busy_ns = encoder_take_busy_ns(compressor->threads->encoder);

	if (!busy_ns)
		return false;

	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	compressor->rested_ns = MAX(compressor->rested_ns, now - busy_ns) + OWN_SHARE * busy_ns;
	return compressor->rested_ns > now + (OWN_SHARE - 1) * OWN_BURST;
}

static void flush_own(struct compressor *compressor, const void *data, size_t size, int mark)
{
	output_own(
		compressor, mark,
		encoder_add(compressor->threads->encoder, data, size, true, &compressor->own_out));
}

static void add_own(struct compressor *compressor, const struct iovec *pieces, size_t count)
{
	struct zstd_encoder *encoder = compressor->threads->encoder;
	struct buf *out = &compressor->own_out;

	output_own(compressor, 0,
		   count > 1 ? encoder_add_pieces(encoder, pieces, count, out)
			     : encoder_add(encoder, pieces->iov_base, pieces->iov_len, false, out));
	if (count_own_time(compressor)) {
		flush_own(compressor, NULL, 0, 0);
		compressor->own = false;
	}
}

static bool may_take_back(const struct compressor *compressor)
{
	return !compressor->options.workers_only && !compressor->oldest &&
	       clock_ns(CLOCK_MONOTONIC) >= compressor->rested_ns;
}

static void take_back(struct compressor *compressor, int mark)
{
	struct zstd_batch *batch = TAKE(compressor->filling);

	encoder_take_busy_ns(compressor->threads->encoder); /* the worker's */
	compressor->own = true;
	compressor->backlog = 0;
	flush_own(compressor, batch->in.data, batch->in.size, mark);
	retire(compressor, batch);
}

static void send_off(struct compressor *compressor, int mark)
{
	struct zstd_batch *batch = TAKE(compressor->filling);
	struct zstd_thread *thread = choose_thread(compressor);

	batch->job = (struct job){ batch_run, batch_done };
	batch->compressor = compressor;
	batch->mark = mark;
	batch->encoder = thread->encoder;
	*(compressor->oldest ? &compressor->newest->next : &compressor->oldest) = batch;
	compressor->newest = batch;
	worker_submit(thread->worker, &batch->job);
}

int compressor_flush(struct compressor *compressor, int mark)
{
	if (compressor->own) {
		flush_own(compressor, NULL, 0, mark);
		return 0;
	}
	TRY(begin_batch(compressor));
	if (may_take_back(compressor))
		take_back(compressor, mark);
	else if (mark || compressor->filling->in.size)
		send_off(compressor, mark);
	return 0;
}

int compressor_add(struct compressor *compressor, const struct iovec *pieces, size_t count)
{
	if (compressor->own) {
		add_own(compressor, pieces, count);
		return 0;
	}
	TRY(begin_batch(compressor));

	struct buf *in = &compressor->filling->in;
	size_t before = in->size;

	for (size_t i = 0; i < count; i++)
		buf_add(in, pieces[i].iov_base, pieces[i].iov_len);
	if (in->failed) {
		in->size = before; /* only whole records may be walked */
		return -ENOMEM;
	}
	compressor->backlog += in->size - before;
	return in->size + RECORD_SIZE_MAX > BATCH_SIZE ? compressor_flush(compressor, 0) : 0;
}

void compressor_hurry(struct compressor *compressor)
{
	for (size_t i = 0; i < compressor->thread_count; i++)
		encoder_hurry(compressor->threads[i].encoder);
}

int compressor_level(const struct compressor *compressor)
{
	return encoder_level(compressor->threads->encoder);
}

bool compressor_is_busy(const struct compressor *compressor)
{
	return compressor->oldest;
}

void compressor_wait(struct compressor *compressor)
{
	for (size_t i = 0; i < compressor->thread_count; i++)
		worker_wait(compressor->threads[i].worker, -1);
}

uint64_t compressor_backlog(const struct compressor *compressor)
{
	return compressor->own ? encoder_backlog(compressor->threads->encoder)
			       : compressor->backlog;
}
