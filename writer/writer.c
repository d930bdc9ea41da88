/* The writer is one thing: rounds, checkpoints and the size limit all turn on how far the records
 * have come. The parts with a state of their own are the compressor, the file and the spool. */
#include "writer/writer.h"

#include <string.h>
#include <sys/resource.h>

#include "common/appendix.h"
#include "common/units.h"
#include "writer/compressor.h"
#include "writer/delivery.h"
#include "writer/file_sink.h"
#include "writer/layout.h"
#include "writer/portable.h"

#define PIPE_PIECE_SIZE (256 * KIB)
#define SLACK_MOST (128 * KIB)
#define OVERSHOOT_MOST (128 * KIB) /* what a source may hand over beyond writer_room() */
#define COMPRESSION_ZSTD 1
#define MARKER_DISTANCE (64 * KIB) /* readers hold about twice this; rare samples pay no marker */

/* What to do when the compressor has output all that came before. */
enum mark {
	MARK_NONE,
	MARK_FLUSH, /* of a pipe */
	MARK_CHECKPOINT,
	MARK_FINISH,
};

struct writer {
	struct stage stage;
	struct writer_options options;
	const struct schema *schema;
	const struct features *callers_features;
	struct features features; /* the caller's and the writer's own, as of the last request */
	char *name;
	struct buf appendix_sent; /* through a pipe */
	struct tally tally;
	bool changes_records;
	struct buf changed; /* a batch, made portable */

	struct spool spool;
	struct compressor *compressor;
	struct file_sink file;
	struct recent_sideband recent;
	struct buf pipe_bytes; /* not yet in the spool */
	uint64_t pipe_size, pipe_opening_size;
	struct delivery delivery;
	uint32_t features_left_out;

	uint64_t bytes_in, bytes_out; /* of records, before and after compression */
	uint64_t bytes_in_at_marker;
	uint64_t bytes_in_readable; /* by a checkpoint, or in a pipe by a second marker */
	uint64_t bytes_in_at_flush, flushed_ns; /* of a pipe */
	uint64_t newest_before_marker;
	bool checkpoint_asked, finish_asked, finish_begun;

	uint64_t limit;       /* of the output's size */
	uint64_t ending_size; /* what the features will take of that */
	enum writer_fullness at_limit, fullness;
	bool closed; /* not even sideband fits any more */
	uint64_t samples_left_out;
};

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

/* Of the records, those that are past the compressor. */
static uint64_t bytes_compressed(const struct writer *writer)
{
	return writer->bytes_in - (writer->compressor ? compressor_backlog(writer->compressor) : 0);
}

static void gather_features(struct writer *writer)
{
	struct features *features = &writer->features;
	const struct tally *tally = &writer->tally;

	features_done(features);
	features_merge(features, writer->callers_features);
	layout_event_desc(features, writer->schema, writer->options.pipe);
	if (!writer->options.pipe) {
		uint64_t times[] = { tally->first_sample_time, tally->last_sample_time };

		buf_add(features_begin(features, FEATURE_SAMPLE_TIME), times, sizeof(times));
	}
	features_remove(features, FEATURE_COMPRESSED);
	if (writer->compressor) {
		uint64_t compressed = bytes_compressed(writer);
		struct compression_feature compression = {
			.type = COMPRESSION_ZSTD,
			.level = (uint32_t)compressor_level(writer->compressor),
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
	spool_write_in_order(&writer->spool, &writer->pipe_bytes);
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
		if (size && (writer->recent.copies.size || writer->recent.dropped_position))
			recent_sideband_place(&writer->recent, bytes_compressed(writer),
					      (struct file_section){ writer->file.end, size });
		file_sink_add(&writer->file, data, size);
		if (mark && !writer->spool.failure) {
			gather_features(writer);
			(mark == MARK_FINISH ? file_sink_finish : file_sink_checkpoint)(
				&writer->file, &writer->features);
		}
	}
	if (mark)
		delivery_place_mark(&writer->delivery,
				    writer->options.pipe ? writer->pipe_size : writer->file.end);
	writer->checkpoint_asked &= mark != MARK_CHECKPOINT;
	writer->finish_begun |= mark == MARK_FINISH;
}

/* How much of the output a reader would find if lrec ended now. */
static uint64_t delivered_size(const struct writer *writer)
{
	return writer->options.pipe ? writer->spool.written
				    : file_sink_committed_end(&writer->file);
}

static void put_mark(struct writer *writer, enum mark mark)
{
	if (mark)
		delivery_add_mark(&writer->delivery, &writer->tally, delivered_size(writer));
	if (writer->delivery.marks.failed)
		spool_fail(&writer->spool, ENOMEM);
	if (!writer->compressor)
		put_out(writer, NULL, 0, mark, 0);
	else if (compressor_flush(writer->compressor, mark) < 0)
		spool_fail(&writer->spool, ENOMEM);
}

static void keep_sideband(struct writer *writer, const void *data, size_t size, uint64_t newest)
{
	if (writer->options.pipe || writer->options.offline)
		return;
	recent_sideband_forget(&writer->recent, delivered_size(writer));
	recent_sideband_add(&writer->recent, writer->schema, data, size, writer->bytes_in, newest);
}

/* A record in pieces is a sample, which is tallied by its fixed fields alone. */
static void put_pieces(struct writer *writer, const struct iovec *pieces, size_t count, size_t size)
{
	const struct tally_row *samples = &writer->tally.types[PERF_RECORD_SAMPLE];
	uint64_t sample_bytes = samples->bytes, newest = writer->tally.last_sample_time;

	tally_records(&writer->tally, writer->schema, pieces[0].iov_base, size);
	if (samples->bytes - sample_bytes != size)
		keep_sideband(writer, pieces[0].iov_base, size, newest);
	writer->bytes_in += size;
	if (writer->compressor && compressor_add(writer->compressor, pieces, count) < 0)
		spool_fail(&writer->spool, ENOMEM);
	for (size_t i = 0; i < count && !writer->compressor; i++)
		put_out(writer, pieces[i].iov_base, pieces[i].iov_len, MARK_NONE, 0);
}

static void put_records(struct writer *writer, const void *data, size_t size)
{
	put_pieces(writer, &(struct iovec){ (void *)data, size }, 1, size);
}

static bool surely_fits(const struct writer *writer, uint64_t size, uint64_t slack)
{
	if (writer->compressor)
		size = encoder_bound(size + compressor_backlog(writer->compressor));
	return writer_size(writer) + size + writer->ending_size + slack <= writer->limit;
}

/* Close to the limit, this waits for the compressor, since only that tells how much is left. For a
 * source that heeds writer_room(), the compressor then has no more than that source's last round.
 */
static bool fits(struct writer *writer, uint64_t size, uint64_t slack)
{
	if (!surely_fits(writer, size, slack) && writer->compressor &&
	    compressor_backlog(writer->compressor)) {
		put_mark(writer, MARK_NONE);
		compressor_wait(writer->compressor);
	}
	return surely_fits(writer, size, slack);
}

/* Samples stop short of the limit. Half of the slack is for the sideband that may still follow
 * them, and half for the build ids. */
static void put_what_fits(struct writer *writer, const void *data, size_t size)
{
	uint64_t slack = MIN(writer->limit / 16, SLACK_MOST);

	if (writer->limit == UINT64_MAX ||
	    (!writer->fullness && surely_fits(writer, size, slack))) {
		put_records(writer, data, size);
		return;
	}
	record_for_each(record, data, size) {
		bool sample = record->type == PERF_RECORD_SAMPLE;

		if (!(sample ? writer->fullness : writer->closed) &&
		    fits(writer, record->size, sample ? slack : slack / 2)) {
			put_records(writer, record, record->size);
			continue;
		}
		writer->fullness = writer->at_limit;
		writer->closed |= !sample;
		writer->samples_left_out += sample;
	}
}

static int take_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct writer *writer = CONTAINER_OF(stage, struct writer, stage);

	/* An offline source waits for each chunk, so its memory does not depend on the disk. */
	while (writer->options.offline && writer->spool.fd >= 0 && !writer->spool.failure &&
	       WRITER_MEMORY_CAP - writer_room(writer) >= CHUNK_SIZE)
		TRY(loop_wait(writer->spool.loop, LOOP_FOREVER, err));
	if (writer->changes_records) {
		buf_clear(&writer->changed);
		portable_add_records(&writer->changed, writer->schema, data, size);
		if (writer->changed.failed) {
			spool_fail(&writer->spool, ENOMEM);
		} else {
			data = writer->changed.data;
			size = writer->changed.size;
		}
	}
	if (writer->spool.failure) {
		record_for_each(record, data, size)
			writer->samples_left_out += record->type == PERF_RECORD_SAMPLE;
		keep_sideband(writer, data, size, writer->tally.last_sample_time);
		return failure(writer, err);
	}
	put_what_fits(writer, data, size);
	/* An offline source never waits in the loop otherwise, and queued writes start there. */
	if (writer->options.offline && writer->spool.in_flight)
		TRY(loop_wait(writer->spool.loop, 0, err));
	return failure(writer, err);
}

/* A pipe gets the whole appendix again whenever it has changed. */
static void put_appendix(struct writer *writer)
{
	AUTO(buf_done) struct buf appendix = { 0 };
	AUTO(buf_done) struct buf records = { 0 };
	struct buf *sent = &writer->appendix_sent;

	if (!writer->options.pipe)
		return;
	appendix_add(&appendix, writer->callers_features);
	if (appendix.failed || sent->failed || appendix.size != sent->size ||
	    (sent->size && memcmp(appendix.data, sent->data, sent->size) != 0))
		appendix_add_records(&records, writer->callers_features, &appendix);
	if (records.failed || features_failed(writer->callers_features))
		spool_fail(&writer->spool, ENOMEM);
	else if (records.size)
		put_what_fits(writer, records.data, records.size);
	buf_done(sent);
	*sent = appendix;
	appendix = (struct buf){ 0 };
}

static void put_marker(struct writer *writer)
{
	struct perf_event_header marker
		__attribute__((aligned(8))) = { RECORD_FINISHED_ROUND, 0, sizeof(marker) };

	if (writer->closed || !surely_fits(writer, sizeof(marker), 0))
		return;
	put_records(writer, &marker, sizeof(marker));
	writer->newest_before_marker = writer->tally.newest_time;
	writer->bytes_in_at_marker = writer->bytes_in;
}

/* Each flush wakes the loop when it is done, which drains again: unpaced, that would never rest.
 * The last records get a second marker, in silence, since only that makes a live reader show them.
 */
static void end_pipe_round(struct writer *writer, uint64_t unmarked, bool may_mark)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	if (!writer_has_news(writer) ||
	    (unmarked < MARKER_DISTANCE && now - writer->flushed_ns < WRITER_PIPE_PACE))
		return;
	if (may_mark)
		put_marker(writer);
	if (may_mark && !unmarked)
		writer->bytes_in_readable = writer->bytes_in;
	writer->flushed_ns = now;
	writer->bytes_in_at_flush = writer->bytes_in;
	put_mark(writer, MARK_FLUSH);
}

/* At a marker, readers release all up to the newest time before the marker before it. So a marker
 * is safe once nothing older than that can still come. */
static int end_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct writer *writer = CONTAINER_OF(stage, struct writer, stage);
	uint64_t unmarked = writer->bytes_in - writer->bytes_in_at_marker;
	bool may_mark = horizon >= writer->newest_before_marker;

	if (writer->options.pipe)
		end_pipe_round(writer, unmarked, may_mark);
	else if (may_mark && unmarked >= MARKER_DISTANCE)
		put_marker(writer);
	return failure(writer, err);
}

static bool take_pieces(struct stage *stage, const struct iovec *pieces, size_t count)
{
	struct writer *writer = CONTAINER_OF(stage, struct writer, stage);
	const struct perf_event_header *record = pieces[0].iov_base;

	if (writer->options.offline || writer->limit != UINT64_MAX || writer->changes_records ||
	    writer->spool.failure)
		return false;
	put_pieces(writer, pieces, count, record->size);
	return true;
}

static const struct stage_ops writer_ops = { .records = take_records,
					     .round = end_round,
					     .pieces = take_pieces };

static int start_pipe(struct writer *writer, struct error *err)
{
	size_t id_limit = layout_pipe_id_limit(writer->schema);

	for (size_t i = 0; i < writer->schema->count; i++) {
		const struct schema_event *event = writer->schema->events[i];

		if (event->id_count <= id_limit)
			continue;

		int rc = error_plain(err, E2BIG,
				     "%s is open %zu times, and the pipe format holds %zu",
				     event->name, event->id_count, id_limit);

		error_hint(err, "write to a file");
		return rc;
	}
	writer->features_left_out =
		layout_pipe_start(&writer->pipe_bytes, writer->schema, &writer->features);
	appendix_add(&writer->appendix_sent, &writer->features);
	writer->pipe_size = writer->pipe_opening_size = writer->pipe_bytes.size;
	flush_pipe(writer); /* so that every later piece holds whole, aligned records */
	return 0;
}

static int choose_limit(struct writer *writer, struct error *err)
{
	uint64_t least = writer_size(writer) + writer->ending_size + 4 * KIB;
	struct rlimit allowed;

	if (writer->options.max_size) {
		writer->limit = writer->options.max_size;
		writer->at_limit = WRITER_AT_MAX_SIZE;
	}
	/* Known up front, since the kernel would cut a direct write to an unaligned length. */
	if (!writer->options.pipe && !writer->options.offline &&
	    getrlimit(RLIMIT_FSIZE, &allowed) == 0 && allowed.rlim_cur < writer->limit) {
		writer->limit = allowed.rlim_cur;
		writer->at_limit = WRITER_AT_FILE_LIMIT;
	}
	writer->file.limit = writer->limit;
	if (writer->limit >= least)
		return 0;

	int rc = error_plain(err, EFBIG, "%s of %s leaves no room for samples",
			     writer->at_limit == WRITER_AT_MAX_SIZE
				     ? "a maximum size"
				     : "the file size limit (ulimit -f)",
			     format_size(writer->limit).text);

	error_hint(err, "allow at least %s", format_size(align_up(least, KIB)).text);
	return rc;
}

static int set_up(struct writer *writer, struct loop *loop, struct error *err)
{
	struct compressor_options compression = { .level = writer->options.compression,
						  .workers = writer->options.workers,
						  .workers_only = writer->options.offline,
						  .output = put_out,
						  .context = writer };

	if (tally_init(&writer->tally, writer->schema->count) < 0)
		return error_no_memory(err);
	if (compression.level)
		TRY(compressor_new(loop, writer->schema, &compression, &writer->compressor, err));
	gather_features(writer);
	if (writer->options.pipe)
		TRY(start_pipe(writer, err));
	else
		file_sink_init(&writer->file, &writer->spool, writer->schema,
			       writer->options.offline ? HUGE_PAGE_SIZE : CHUNK_SIZE,
			       writer->options.fsync);
	TRY(choose_limit(writer, err));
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
	writer->changes_records = portable_changes_records(schema);
	writer->limit = UINT64_MAX;
	spool_init(&writer->spool, loop);
	writer->spool.waits_for_room = options->waits_for_room;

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
	uint64_t room = WRITER_MEMORY_CAP - MIN(used, WRITER_MEMORY_CAP);

	while (room && writer->compressor && compressor_is_busy(writer->compressor) &&
	       !surely_fits(writer, room + OVERSHOOT_MOST, SLACK_MOST))
		room /= 2;
	return room;
}

bool writer_has_news(const struct writer *writer)
{
	return writer->bytes_in != writer->bytes_in_readable;
}

/* perf refuses a file whose data is empty. */
static void request(struct writer *writer, enum mark mark)
{
	if (!writer->bytes_in)
		put_marker(writer);
	put_mark(writer, mark);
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
	put_appendix(writer);
	if (!writer_is_checkpointing(writer) && !writer->options.pipe) {
		writer->checkpoint_asked = true;
		request(writer, MARK_CHECKPOINT);
		writer->bytes_in_readable = writer->bytes_in;
	}
	return failure(writer, err);
}

int writer_finish(struct writer *writer, struct error *err)
{
	put_appendix(writer);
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

void writer_hurry(struct writer *writer)
{
	if (writer->compressor)
		compressor_hurry(writer->compressor);
}

uint64_t writer_backlog(const struct writer *writer)
{
	return spool_backlog(&writer->spool) +
	       (writer->compressor ? compressor_backlog(writer->compressor) : 0);
}

uint64_t writer_progress(const struct writer *writer)
{
	const struct spool *spool = &writer->spool;

	return spool->completions + spool->written +
	       (spool->first ? spool->first->request.moved : 0) + writer->bytes_out;
}

/* A write that is still in flight would report the same lack of room once more. */
bool writer_needs_room(const struct writer *writer)
{
	return writer->spool.no_room && !writer->spool.in_flight && !writer->spool.failure;
}

void writer_try_again(struct writer *writer)
{
	spool_resume(&writer->spool);
}

void writer_stop_waiting(struct writer *writer)
{
	spool_fail(&writer->spool, writer->spool.no_room);
}

void writer_cancel(struct writer *writer)
{
	spool_fail(&writer->spool, ECANCELED);
}

/* The first `written` bytes of these records are in the pipe. */
static void untally_the_rest(struct writer *writer, const struct buf *records, size_t written)
{
	struct tally *tally = &writer->tally;

	if (!records->size)
		return;
	record_for_each(record, records->data, records->size) {
		const struct schema_event *event = record_event(writer->schema, record);

		if (record->type != PERF_RECORD_SAMPLE ||
		    (const uint8_t *)record + record->size <= records->data + written)
			continue;
		tally->types[PERF_RECORD_SAMPLE].count--;
		tally->types[PERF_RECORD_SAMPLE].bytes -= record->size;
		if (event)
			tally->samples[event->index]--;
	}
}

void writer_write_off(struct writer *writer)
{
	const struct tally_row *samples = &writer->tally.types[PERF_RECORD_SAMPLE];
	uint64_t delivered = delivered_size(writer), before = samples->count;

	/* A reader of a plain pipe uses every whole record, not only those before a flush. */
	if (writer->options.pipe && !writer->compressor && delivered >= writer->pipe_opening_size &&
	    writer->spool.failure != ENOMEM) {
		for (const struct spool_piece *piece = writer->spool.first; piece;
		     piece = piece->next)
			untally_the_rest(
				writer, &piece->bytes,
				(size_t)((const uint8_t *)piece->request.data - piece->bytes.data));
		untally_the_rest(writer, &writer->pipe_bytes, 0);
	} else {
		delivery_cut_tally(&writer->delivery, &writer->tally, delivered);
	}
	writer->samples_left_out += before - samples->count;
	writer->pipe_size = delivered;
	writer->file.final_size = delivered + writer->file.committed_features.size;
}

int writer_salvage(struct writer *writer)
{
	if (writer->options.pipe || writer->spool.fd < 0)
		return -ESPIPE;
	TRY(spool_settle(&writer->spool));
	gather_features(writer);
	return file_sink_salvage(&writer->file, &writer->features, &writer->recent);
}

bool writer_wants_a_round(const struct writer *writer)
{
	return writer->options.pipe && writer->bytes_in != writer->bytes_in_at_flush;
}

uint32_t writer_features_left_out(const struct writer *writer)
{
	return writer->features_left_out;
}

enum writer_fullness writer_fullness(const struct writer *writer)
{
	return writer->fullness;
}

uint64_t writer_samples_left_out(const struct writer *writer)
{
	return writer->samples_left_out;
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
	writer_cancel(writer);
	writer_hurry(writer);
	compressor_free(writer->compressor);
	spool_settle(&writer->spool);
	file_sink_done(&writer->file);
	recent_sideband_done(&writer->recent);
	spool_done(&writer->spool);
	buf_done(&writer->pipe_bytes);
	buf_done(&writer->changed);
	buf_done(&writer->delivery.marks);
	features_done(&writer->features);
	tally_done(&writer->tally);
	buf_done(&writer->appendix_sent);
	free(writer->name);
	free(writer);
}
