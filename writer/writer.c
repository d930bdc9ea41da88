#include <string.h>

#include "writer/layout.h"
#include "writer/writer_private.h"

#define PIPE_PIECE_SIZE (256 * KIB)
#define COMPRESSION_ZSTD 1

int writer_check(const struct writer *writer, struct error *err)
{
	const char *name = writer->name ? writer->name : "the capture";
	int code = writer->spool.failure;

	if (code == EPIPE)
		return error_plain(err, code, "cannot write %s: its reader has closed the pipe",
				   name);
	if (code == EMSGSIZE && writer->at_limit == WRITER_AT_FILE_LIMIT)
		return error_set(err, EFBIG, "cannot write %s within ulimit -f", name);
	if (code == EMSGSIZE)
		return error_plain(err, code,
				   "cannot fit the features of %s within its maximum size", name);
	if (code)
		return error_set(err, code, "cannot write %s", name);
	return writer->finish_begun && !writer->spool.first;
}

static int failure(const struct writer *writer, struct error *err)
{
	return writer->spool.failure ? writer_check(writer, err) : 0;
}

static void gather_features(struct writer *writer)
{
	struct features *features = &writer->features;
	const struct tally *tally = &writer->tally;

	features_done(features);
	features_merge(features, writer->callers_features);
	layout_event_desc(features, writer->schema);
	if (!writer->options.pipe) {
		uint64_t times[] = { tally->first_sample_time, tally->last_sample_time };

		buf_add(features_begin(features, FEATURE_SAMPLE_TIME), times, sizeof(times));
	}
	features_remove(features, FEATURE_COMPRESSED);
	if (writer->compressor) {
		uint64_t compressed = writer->bytes_in - compressor_backlog(writer->compressor);
		struct compression_feature compression = {
			.type = COMPRESSION_ZSTD,
			.level = (uint32_t)writer->options.compression,
			.ratio = writer->bytes_out
					 ? (uint32_t)((compressed + writer->bytes_out / 2) /
						      writer->bytes_out)
					 : 0,
			.largest_output = ENCODER_LARGEST_OUTPUT,
		};

		buf_add(features_begin(features, FEATURE_COMPRESSED), &compression,
			sizeof(compression));
	}
	if (features_failed(features))
		spool_fail(&writer->spool, ENOMEM);
	writer->ending_size = writer->options.pipe ? 0 : layout_features_size(features);
}

static void flush_pipe(struct writer *writer)
{
	spool_write_in_order(&writer->spool, &writer->pipe_bytes, LOOP_NO_OFFSET);
}

/* Takes records as the file will hold them. */
static void put_out(void *context, const void *data, size_t size, int mark, int failed)
{
	struct writer *writer = context;

	if (failed)
		spool_fail(&writer->spool, failed);
	if (writer->spool.failure)
		return;
	writer->bytes_out += size;
	if (writer->options.pipe) {
		buf_add(&writer->pipe_bytes, data, size);
		writer->pipe_size += size;
		if (mark || writer->pipe_bytes.size >= PIPE_PIECE_SIZE)
			flush_pipe(writer);
	} else {
		file_sink_add(&writer->file, data, size);
		if (mark && !writer->spool.failure) {
			gather_features(writer);
			(mark == MARK_FINISH ? file_sink_finish : file_sink_checkpoint)(
				&writer->file, &writer->features);
		}
	}
	writer->checkpoint_asked &= mark != MARK_CHECKPOINT;
	writer->finish_begun |= mark == MARK_FINISH;
}

void writer_put_mark(struct writer *writer, enum mark mark)
{
	if (!writer->compressor)
		put_out(writer, NULL, 0, mark, 0);
	else if (compressor_flush(writer->compressor, mark) < 0)
		spool_fail(&writer->spool, ENOMEM);
}

/* A record in pieces is a sample, which is tallied by its fixed fields alone. */
static void put_pieces(struct writer *writer, const struct iovec *pieces, size_t count, size_t size)
{
	tally_records(&writer->tally, writer->schema, pieces[0].iov_base, size);
	writer->bytes_in += size;
	if (writer->compressor && compressor_add(writer->compressor, pieces, count) < 0)
		spool_fail(&writer->spool, ENOMEM);
	for (size_t i = 0; i < count && !writer->compressor; i++)
		put_out(writer, pieces[i].iov_base, pieces[i].iov_len, MARK_NONE, 0);
}

void writer_put(struct writer *writer, const void *data, size_t size)
{
	put_pieces(writer, &(struct iovec){ (void *)data, size }, 1, size);
}

static int take_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct writer *writer = CONTAINER_OF(stage, struct writer, stage);

	/* A patient source waits for each chunk, so its memory does not depend on the disk. */
	while (writer->options.patient && writer->spool.fd >= 0 && !writer->spool.failure &&
	       WRITER_MEMORY_CAP - writer_room(writer) >= CHUNK_SIZE)
		TRY(loop_wait(writer->spool.loop, LOOP_FOREVER, err));
	if (writer->spool.failure) {
		record_for_each(record, data, size)
			writer->samples_left_out += record->type == PERF_RECORD_SAMPLE;
		return failure(writer, err);
	}
	limit_put_what_fits(writer, data, size);
	/* A patient source never waits in the loop otherwise, and queued writes start there. */
	if (writer->options.patient && writer->spool.in_flight)
		TRY(loop_wait(writer->spool.loop, 0, err));
	return failure(writer, err);
}

void writer_put_marker(struct writer *writer)
{
	struct perf_event_header marker
		__attribute__((aligned(8))) = { RECORD_FINISHED_ROUND, 0, sizeof(marker) };

	if (writer->closed || !limit_surely_fits(writer, sizeof(marker), 0))
		return;
	writer_put(writer, &marker, sizeof(marker));
	writer->newest_before_marker = writer->tally.newest_time;
	writer->bytes_in_at_marker = writer->bytes_in;
}

/* At a marker, readers release all up to the newest time before the marker before it. So a marker
 * is safe once nothing older than that can still come. */
static int end_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct writer *writer = CONTAINER_OF(stage, struct writer, stage);
	uint64_t unmarked = writer->bytes_in - writer->bytes_in_at_marker;
	bool may_mark = horizon >= writer->newest_before_marker;

	if (writer->options.pipe)
		pipe_end_round(writer, unmarked, may_mark);
	else if (may_mark && unmarked >= MARKER_DISTANCE)
		writer_put_marker(writer);
	return failure(writer, err);
}

static bool take_pieces(struct stage *stage, const struct iovec *pieces, size_t count)
{
	struct writer *writer = CONTAINER_OF(stage, struct writer, stage);
	const struct perf_event_header *record = pieces[0].iov_base;

	if (writer->options.patient || writer->limit != UINT64_MAX || writer->spool.failure)
		return false;
	put_pieces(writer, pieces, count, record->size);
	return true;
}

static const struct stage_ops writer_ops = { .records = take_records,
					     .round = end_round,
					     .pieces = take_pieces };

static int set_up(struct writer *writer, struct loop *loop, struct error *err)
{
	struct compressor_options compression = { .level = writer->options.compression,
						  .workers = writer->options.workers,
						  .workers_only = writer->options.patient,
						  .output = put_out,
						  .context = writer };

	if (tally_init(&writer->tally, writer->schema->count) < 0)
		return error_no_memory(err);
	if (compression.level)
		TRY(compressor_new(loop, writer->schema, &compression, &writer->compressor, err));
	gather_features(writer);
	if (writer->options.pipe)
		TRY(pipe_start(writer, err));
	else
		file_sink_init(&writer->file, &writer->spool, writer->schema,
			       writer->options.patient ? HUGE_PAGE_SIZE : CHUNK_SIZE,
			       writer->options.fsync);
	TRY(limit_choose(writer, err));
	return failure(writer, err);
}

int writer_new(struct loop *loop, const struct schema *schema, const struct features *features,
	       const struct writer_options *options, struct writer **ret, struct error *err)
{
	struct writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return error_no_memory(err);
	writer->stage.ops = &writer_ops;
	writer->options = *options;
	writer->schema = schema;
	writer->callers_features = features;
	writer->limit = UINT64_MAX;
	spool_init(&writer->spool, loop);

	int rc = set_up(writer, loop, err);

	if (rc < 0)
		writer_free(writer);
	else
		*ret = writer;
	return rc;
}

int writer_attach(struct writer *writer, int fd, const char *name, struct error *err)
{
	writer->name = strdup(name);
	if (!writer->name)
		return error_no_memory(err);
	spool_attach(&writer->spool, fd);
	return 0;
}

struct stage *writer_stage(struct writer *writer)
{
	return &writer->stage;
}

uint64_t writer_room(const struct writer *writer)
{
	uint64_t used = writer->spool.queued_bytes +
			(writer->compressor ? compressor_backlog(writer->compressor) : 0);

	return WRITER_MEMORY_CAP - MIN(used, WRITER_MEMORY_CAP);
}

bool writer_has_news(const struct writer *writer)
{
	return writer->bytes_in != writer->bytes_in_readable;
}

/* perf refuses a file whose data is empty. */
static void request(struct writer *writer, enum mark mark)
{
	if (!writer->bytes_in)
		writer_put_marker(writer);
	writer_put_mark(writer, mark);
}

bool writer_is_checkpointing(const struct writer *writer)
{
	return writer->checkpoint_asked || writer->file.commits_pending;
}

bool writer_is_writing(const struct writer *writer)
{
	return writer->spool.in_flight;
}

int writer_checkpoint(struct writer *writer, struct error *err)
{
	if (!writer_is_checkpointing(writer) && !writer->options.pipe) {
		writer->checkpoint_asked = true;
		request(writer, MARK_CHECKPOINT);
		writer->bytes_in_readable = writer->bytes_in;
	}
	return failure(writer, err);
}

int writer_finish(struct writer *writer, struct error *err)
{
	if (!writer->finish_asked)
		request(writer, MARK_FINISH);
	writer->finish_asked = true;
	return failure(writer, err);
}

int writer_wait(struct writer *writer, struct error *err)
{
	int rc;

	while ((rc = writer_check(writer, err)) == 0)
		TRY(loop_wait(writer->spool.loop, LOOP_FOREVER, err));
	return MIN(rc, 0);
}

int writer_salvage(struct writer *writer)
{
	if (writer->options.pipe || writer->spool.fd < 0)
		return -ESPIPE;
	TRY(spool_settle(&writer->spool));
	gather_features(writer);
	return file_sink_salvage(&writer->file, &writer->features);
}

const struct tally *writer_tally(const struct writer *writer)
{
	return &writer->tally;
}

uint64_t writer_size(const struct writer *writer)
{
	if (writer->options.pipe)
		return writer->pipe_size;
	return writer->file.final_size ? writer->file.final_size : writer->file.end;
}

void writer_free(struct writer *writer)
{
	if (!writer)
		return;
	spool_fail(&writer->spool, ECANCELED);
	compressor_free(writer->compressor);
	spool_settle(&writer->spool);
	file_sink_done(&writer->file);
	spool_done(&writer->spool);
	buf_done(&writer->pipe_bytes);
	features_done(&writer->features);
	tally_done(&writer->tally);
	free(writer->name);
	free(writer);
}
