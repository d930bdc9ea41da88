#include "recorder/output/output.h"

#include <fcntl.h>
#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/output/files.h"
#include "recorder/output/recount.h"

struct segment {
	struct writer *writer;
	struct features features;
};

struct output {
	struct stage stage;
	const struct output_options *options;
	struct loop *loop;
	const struct schema *schema;
	struct features features;
	struct files files;

	struct segment *current;
	struct segment *closing; /* finishing, while `current` waits in memory for its file */
	bool published;
	bool whole_but_misplaced; /* a file was finished, but a rename or the next file failed */
	struct error failure;

	struct output_totals sealed; /* of the files that are done */
	char *last_path;
	uint64_t stamped_bytes; /* of the files that have become segments */
};

/* Keeps the first failure, and returns its negated code. */
static int output_fail(struct output *output, const struct error *err)
{
	if (!output->failure.code)
		output->failure = *err;
	return -err->code;
}

static void segment_free(struct segment *segment)
{
	if (!segment)
		return;
	writer_free(segment->writer);
	features_done(&segment->features);
	free(segment);
}

static int segment_new(struct output *output, struct segment **ret, struct error *err)
{
	const struct output_options *options = output->options;
	struct writer_options writing = { .pipe = options->pipe,
					  .compression = options->compression.level,
					  .workers = options->workers,
					  .fsync = options->fsync,
					  .max_size = options->max_size,
					  .waits_for_room =
						  keeper_can_make_room(&output->files.keeper) };
	struct segment *segment = calloc(1, sizeof(*segment));

	if (!segment)
		return error_no_memory(err);
	features_merge(&segment->features, &output->features);

	int rc = writer_new(output->loop, output->schema, &segment->features, &writing,
			    &segment->writer, err);

	if (rc < 0)
		segment_free(segment);
	else
		*ret = segment;
	return rc;
}

static int output_attach(struct output *output, struct error *err)
{
	const char *path = output->options->path;

	return writer_attach(output->current->writer, output->files.place.file.fd,
			     strcmp(path, "-") == 0 ? "standard output" : path, err);
}

/* A writer's failure is left for output_tend(), so that the stages run on to their end, and every
 * sample is counted as written or not. */
static int take_records(struct stage *stage, const void *data, size_t size,
			struct error *err UNUSED)
{
	struct error later;

	stage_records(writer_stage(CONTAINER_OF(stage, struct output, stage)->current->writer),
		      data, size, &later);
	return 0;
}

static int end_round(struct stage *stage, uint64_t horizon, struct error *err UNUSED)
{
	struct error later;

	stage_round(writer_stage(CONTAINER_OF(stage, struct output, stage)->current->writer),
		    horizon, &later);
	return 0;
}

static bool take_pieces(struct stage *stage, const struct iovec *pieces, size_t count)
{
	struct stage *writer =
		writer_stage(CONTAINER_OF(stage, struct output, stage)->current->writer);

	return writer->ops->pieces(writer, pieces, count);
}

static const struct stage_ops output_ops = { .records = take_records,
					     .round = end_round,
					     .pieces = take_pieces };

static uint64_t samples_in(const struct tally *tally)
{
	return tally->types[PERF_RECORD_SAMPLE].count;
}

static void totals_add(struct output_totals *totals, const struct segment *segment)
{
	if (!segment)
		return;
	tally_merge(&totals->tally, writer_tally(segment->writer));
	totals->bytes += writer_size(segment->writer);
	totals->samples_not_written += writer_samples_left_out(segment->writer);
}

static void count_sealed(struct output *output, enum file_step step, const char *path)
{
	if (path && step == FILE_SWITCH)
		notice("wrote %s: %s, %s %ssamples", path,
		       format_size(writer_size(output->closing->writer)).text,
		       format_count(samples_in(writer_tally(output->closing->writer))).text,
		       output->options->compact_ns ? "folded " : "");
	totals_add(&output->sealed, output->closing);
	output->sealed.segments++;
	if (output->files.stamp)
		output->stamped_bytes = output->sealed.bytes;
	segment_free(TAKE(output->closing));
	free(output->last_path);
	output->last_path = path ? strdup(path) : NULL;
}

static void for_each_writer(struct output *output, void (*call)(struct writer *writer))
{
	if (output->closing)
		call(output->closing->writer);
	if (output->current)
		call(output->current->writer);
}

static bool step_done(void *context, enum file_step step, const char *path,
		      const struct error *failure)
{
	struct output *output = context;
	struct error err = *failure;

	if (step == FILE_MAKE_ROOM) {
		for_each_writer(output, err.code ? writer_stop_waiting : writer_try_again);
		return !err.code;
	}
	if (step != FILE_PUBLISH) {
		/* The writer has finished, so only an error from close() puts the file in doubt. */
		output->whole_but_misplaced =
			err.code && (output->files.place.file.fd >= 0 || step == FILE_SWITCH);
		count_sealed(output, step, path);
	}
	output->published |= !err.code;
	if (!err.code && (step != FILE_SWITCH || output_attach(output, &err) == 0))
		return true;
	output_fail(output, &err);
	return false;
}

int output_open(const struct output_options *options, struct loop *loop, struct hooks *hooks,
		struct output **ret, struct error *err)
{
	struct output *output = calloc(1, sizeof(*output));

	if (!output)
		return error_no_memory(err);
	output->stage.ops = &output_ops;
	output->options = options;
	output->loop = loop;
	output->files = (struct files){ options, hooks, step_done, output };

	int rc = files_open(&output->files, loop, err);

	if (rc < 0)
		output_free(output);
	else
		*ret = output;
	return rc;
}

void output_free(struct output *output)
{
	if (!output)
		return;
	if (output->files.worker)
		files_wait(&output->files);
	segment_free(output->closing);
	segment_free(output->current);
	files_done(&output->files);
	features_done(&output->features);
	tally_done(&output->sealed.tally);
	free(output->last_path);
	free(output);
}

int output_start(struct output *output, const struct schema *schema,
		 const struct features *features, struct error *err)
{
	output->schema = schema;
	features_merge(&output->features, features);
	if (tally_init(&output->sealed.tally, schema->count) < 0)
		return error_no_memory(err);
	TRY(segment_new(output, &output->current, err));
	if (writer_features_left_out(output->current->writer))
		notice("the stream leaves out feature sections that pass the pipe format's 64 KiB "
		       "(bits %#x)",
		       writer_features_left_out(output->current->writer));
	return output->options->pipe ? 0 : output_attach(output, err);
}

struct stage *output_stage(struct output *output)
{
	return &output->stage;
}

struct features *output_features(struct output *output)
{
	return &output->current->features;
}

struct writer *output_writer(const struct output *output)
{
	return output->current ? output->current->writer : NULL;
}

void output_publish(struct output *output)
{
	struct error err;

	if (!output->options->pipe)
		files_start(&output->files, FILE_PUBLISH);
	else if (output_attach(output, &err) < 0)
		output_fail(output, &err);
	else
		output->published = true;
}

int output_tend(struct output *output, struct error *err)
{
	/* The next file is not attached until the closing one is done. */
	const struct segment *writing = output->closing ?: output->current;

	if (!output->failure.code && !output->files.step && writing &&
	    writer_needs_room(writing->writer))
		files_start(&output->files, FILE_MAKE_ROOM);
	if (!output->failure.code && output->closing && !output->files.step) {
		int rc = writer_check(output->closing->writer, err);

		if (rc < 0)
			output_fail(output, err);
		else if (rc > 0)
			files_start(&output->files, output->current ? FILE_SWITCH : FILE_SEAL);
	}
	if (!output->failure.code && output->current &&
	    writer_check(output->current->writer, err) < 0)
		output_fail(output, err);
	if (!output->failure.code)
		return 0;
	*err = output->failure;
	return -err->code;
}

bool output_is_settled(const struct output *output)
{
	return !output->closing && !output->files.step;
}

bool output_is_shipping(const struct output *output)
{
	return output->files.step || hooks_busy(output->files.hooks);
}

int output_finish(struct output *output, struct error *err)
{
	output->closing = TAKE(output->current);
	return writer_finish(output->closing->writer, err) < 0 ? output_fail(output, err) : 0;
}

int output_switch(struct output *output, struct error *err)
{
	struct segment *next;

	TRY(segment_new(output, &next, err));

	int rc = output_finish(output, err);

	output->current = next;
	return rc;
}

bool output_is_published(const struct output *output)
{
	return output->published;
}

bool output_is_writing(const struct output *output)
{
	return (output->current && writer_is_writing(output->current->writer)) ||
	       (output->closing && writer_is_writing(output->closing->writer));
}

uint64_t output_room(const struct output *output)
{
	uint64_t room = output->current ? writer_room(output->current->writer) : 0;
	uint64_t used =
		output->closing ? WRITER_MEMORY_CAP - writer_room(output->closing->writer) : 0;

	return room - MIN(room, used);
}

static uint64_t sum_over_writers(const struct output *output,
				 uint64_t (*figure)(const struct writer *writer))
{
	return (output->closing ? figure(output->closing->writer) : 0) +
	       (output->current ? figure(output->current->writer) : 0);
}

void output_hurry(struct output *output)
{
	for_each_writer(output, writer_hurry);
}

uint64_t output_backlog(const struct output *output)
{
	return sum_over_writers(output, writer_backlog);
}

uint64_t output_progress(const struct output *output)
{
	return sum_over_writers(output, writer_progress) + output->files.step;
}

void output_cancel(struct output *output)
{
	for_each_writer(output, writer_cancel);
}

void output_write_off(struct output *output)
{
	for_each_writer(output, writer_write_off);
}

/* Frees a segment whose records are not all in a file. `kept` counts those that are. */
static void drop_segment(struct output *output, struct segment *segment, const struct tally *kept)
{
	if (!segment)
		return;
	output->sealed.samples_not_written += writer_samples_left_out(segment->writer) +
					      samples_in(writer_tally(segment->writer)) -
					      (kept ? samples_in(kept) : 0);
	if (kept) {
		tally_merge(&output->sealed.tally, kept);
		output->sealed.bytes += writer_size(segment->writer);
	}
	segment_free(segment);
}

enum salvage output_salvage(struct output *output)
{
	AUTO(tally_done) struct tally kept = { 0 };
	struct error err;

	files_wait(&output->files);
	if (output->closing || output->whole_but_misplaced)
		drop_segment(output, TAKE(output->current), NULL);
	if (output->whole_but_misplaced)
		return SALVAGE_WHOLE;

	struct segment *last = output->closing ? TAKE(output->closing) : TAKE(output->current);

	if (last && output->options->pipe) {
		writer_write_off(last->writer);
		drop_segment(output, last, writer_tally(last->writer));
		return SALVAGE_FAILED;
	}

	int named = last && output->published ? writer_salvage(last->writer) : -ENOENT;

	if (named < 0) {
		drop_segment(output, last, NULL);
		if (last && output->published)
			place_discard_if_empty(&output->files.place);
		return SALVAGE_FAILED;
	}

	AUTO_CLOSE int fd = fcntl(output->files.place.file.fd, F_DUPFD_CLOEXEC, 3);

	files_start(&output->files, FILE_SEAL);
	files_wait(&output->files);
	/* The file is safe, and counting a large one takes long, so a signal may end it. */
	signals_allow_death(output->files.hooks->signals, true);
	if (recount(fd, output->options->path, &kept, &err) < 0)
		notice("%s; the figures count only what came before that", err.message);
	signals_allow_death(output->files.hooks->signals, false);
	drop_segment(output, last, &kept);
	if (output->files.stamp)
		output->stamped_bytes = output->sealed.bytes;
	return named ? SALVAGE_WHOLE : SALVAGE_LACKS_SIDEBAND;
}

int output_totals(const struct output *output, struct output_totals *ret)
{
	struct output_totals totals = output->sealed;

	TRY(tally_init(&totals.tally, output->sealed.tally.event_count));
	tally_merge(&totals.tally, &output->sealed.tally);
	totals_add(&totals, output->closing);
	totals_add(&totals, output->current);
	totals.stored = output->files.keeper.figures;
	totals.other_bytes = totals.bytes - output->stamped_bytes;
	totals.last_path =
		output->last_path && !output->current ? output->last_path : output->options->path;
	*ret = totals;
	return 0;
}
