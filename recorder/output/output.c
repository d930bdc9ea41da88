#include <string.h>

#include "common/notice.h"
#include "recorder/output/output_private.h"

int output_fail(struct output *output, const struct error *err)
{
	if (!output->failure.code)
		output->failure = *err;
	return -err->code;
}

void segment_free(struct segment *segment)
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
					  .compression = options->compression,
					  .workers = options->workers,
					  .fsync = options->fsync,
					  .max_size = options->max_size };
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

int output_attach(struct output *output, struct error *err)
{
	const char *path = output->options->path;

	return writer_attach(output->current->writer, output->place.file.fd,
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

int output_open(const struct output_options *options, struct loop *loop, struct hooks *hooks,
		struct output **ret, struct error *err)
{
	struct output *output = calloc(1, sizeof(*output));

	if (!output)
		return error_no_memory(err);
	output->stage.ops = &output_ops;
	output->options = options;
	output->loop = loop;
	output->hooks = hooks;
	output->place = (struct place)PLACE_INIT;
	output->retention = (struct retention){ options->max_files, options->max_total };

	int rc = place_claim(&output->place, options->path,
			     output_options_segmented(options) || options->timestamp_name,
			     options->fsync, err);

	if (rc == 0)
		chore_make_room(output);
	if (rc == 0)
		rc = worker_new("lrec-files", &output->worker, err);
	if (rc == 0)
		rc = loop_watch_worker(loop, output->worker, err);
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
	if (output->worker)
		loop_unwatch(output->loop, worker_fd(output->worker));
	worker_free(output->worker);
	segment_free(output->closing);
	segment_free(output->current);
	place_done(&output->place);
	retention_done(&output->retention);
	buf_done(&output->chore.deleted);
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
		chore_start(output, CHORE_PUBLISH);
	else if (output_attach(output, &err) < 0)
		output_fail(output, &err);
	else
		output->published = true;
}

int output_tend(struct output *output, struct error *err)
{
	if (!output->failure.code && output->closing && !output->chore.steps) {
		int rc = writer_check(output->closing->writer, err);

		if (rc < 0)
			output_fail(output, err);
		else if (rc > 0)
			chore_seal(output);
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
	return !output->closing && !output->chore.steps;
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
