#include "recorder/output/output.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/output/place.h"
#include "recorder/output/recount.h"
#include "recorder/output/retention.h"

#define ROOM_TO_START (16 * MIB)

struct segment {
	struct writer *writer;
	struct features features;
};

/* The steps that block on the filesystem. A chore is a set of them, done in this order. */
enum chore_step {
	CHORE_PUBLISH = 1,
	CHORE_SEAL = 2,
	CHORE_RENEW = 4,
	CHORE_TIDY = 8, /* may take long, so it is a chore of its own */
};

/* While a chore runs, it has the place and the retention to itself. */
struct chore {
	struct job job;
	unsigned steps; /* 0 while there is none */
	bool stamp;
	char *segment; /* the file that it finished, or found left by a crash */
	struct buf deleted;
	struct error failure; /* with code 0 if there was none */
};

struct output {
	struct stage stage;
	const struct output_options *options;
	struct loop *loop;
	struct hooks *hooks;
	const struct schema *schema;
	struct features features;

	struct segment *current;
	struct segment *closing; /* finishing, while `current` waits in memory for its file */
	bool published;
	bool whole_but_misplaced; /* a file was finished, and then a rename or the next file failed
				   */
	struct error failure;

	struct worker *worker;
	struct chore chore;
	struct place place;
	struct retention retention;

	struct output_totals sealed; /* of the files that are done */
	char *last_path;
};

static int fail(struct output *output, const struct error *err)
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

static int attach(struct output *output, struct error *err)
{
	const char *path = output->options->path;

	return writer_attach(output->current->writer, output->place.file.fd,
			     strcmp(path, "-") == 0 ? "standard output" : path, err);
}

static int chore_steps(struct output *output, struct chore *chore, struct error *err)
{
	struct place *place = &output->place;

	if (chore->steps & CHORE_PUBLISH)
		TRY(place_publish(place, &chore->segment, err));
	if (chore->steps & CHORE_SEAL)
		TRY(place_seal(place, chore->stamp, &chore->segment, err));
	if (chore->steps & CHORE_RENEW)
		TRY(place_renew(place, err));
	if (chore->steps & CHORE_TIDY) {
		place_let_go(place);
		TRY(retention_apply(&output->retention, place->file.path,
				    chore->stamp ? chore->segment : NULL, &chore->deleted, err));
	}
	return 0;
}

static void chore_run(struct job *job)
{
	struct output *output = CONTAINER_OF(job, struct output, chore.job);

	chore_steps(output, &output->chore, &output->chore.failure);
}

static void chore_done(struct job *job);

static void chore_start(struct output *output, unsigned steps)
{
	output->chore.job = (struct job){ chore_run, chore_done };
	output->chore.steps = steps;
	output->chore.failure.code = 0;
	worker_submit(output->worker, &output->chore.job);
}

static void add_segment_totals(struct output_totals *totals, const struct segment *segment)
{
	if (!segment)
		return;
	tally_merge(&totals->tally, writer_tally(segment->writer));
	totals->bytes += writer_size(segment->writer);
	totals->samples_not_written += writer_samples_left_out(segment->writer);
}

static void after_tidy(struct output *output)
{
	struct chore *chore = &output->chore;

	/* A segment that cannot be deleted is no reason to stop recording. */
	if (chore->failure.code)
		say("%s", chore->failure.message);
	for (size_t at = 0; !chore->deleted.failed && at < chore->deleted.size;) {
		const char *path = (const char *)chore->deleted.data + at;

		say_verbose("deleted %s", path);
		hooks_forget(output->hooks, path);
		output->sealed.segments_deleted++;
		at += strlen(path) + 1;
	}
	buf_clear(&chore->deleted);
	free(TAKE(chore->segment));
}

static void after_seal(struct output *output)
{
	const char *path = output->chore.segment;

	/* The writer has finished, so only an error from close() puts the file in doubt. */
	output->whole_but_misplaced =
		output->chore.failure.code &&
		(output->place.file.fd >= 0 || output->chore.steps & CHORE_RENEW);
	if (!path && !output->chore.failure.code)
		say("%s was moved or deleted while it was being written, so it is not a segment",
		    output->options->path);
	else if (path && output->chore.steps & CHORE_RENEW)
		say("wrote %s: %s, %s samples", path,
		    format_size(writer_size(output->closing->writer)).text,
		    format_count(
			    writer_tally(output->closing->writer)->types[PERF_RECORD_SAMPLE].count)
			    .text);
	add_segment_totals(&output->sealed, output->closing);
	output->sealed.segments++;
	segment_free(TAKE(output->closing));
	free(output->last_path);
	output->last_path = path ? strdup(path) : NULL;
}

static void chore_done(struct job *job)
{
	struct output *output = CONTAINER_OF(job, struct output, chore.job);
	struct chore *chore = &output->chore;
	unsigned steps = chore->steps;

	if (steps == CHORE_TIDY) {
		chore->steps = 0;
		after_tidy(output);
		return;
	}
	if (steps & CHORE_SEAL)
		after_seal(output);
	else if (chore->segment)
		say("kept the unfinished file of an earlier run as %s", chore->segment);
	chore->steps = 0;
	output->published |= !chore->failure.code;
	if (chore->segment)
		hooks_add(output->hooks, chore->segment);
	if (chore->failure.code || (steps & CHORE_RENEW && attach(output, &chore->failure) < 0))
		fail(output, &chore->failure);
	else if (output->place.earlier_fd >= 0 || output->retention.max_files ||
		 output->retention.max_total)
		chore_start(output, CHORE_TIDY);
	if (!chore->steps)
		free(TAKE(chore->segment));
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

static const struct stage_ops output_ops = { .records = take_records, .round = end_round };

/* Old segments normally go only once the recording has begun. On a full disk it never would. */
static void make_room_to_start(struct output *output)
{
	struct statvfs disk;

	if (!output->retention.max_total || fstatvfs(output->place.file.fd, &disk) < 0 ||
	    (uint64_t)disk.f_bavail * disk.f_frsize >= ROOM_TO_START)
		return;
	retention_apply(&output->retention, output->place.file.path, NULL, &output->chore.deleted,
			&output->chore.failure);
	after_tidy(output);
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
	output->hooks = hooks;
	output->place = (struct place)PLACE_INIT;
	output->retention = (struct retention){ options->max_files, options->max_total };

	int rc = place_claim(&output->place, options->path,
			     output_options_segmented(options) || options->timestamp_name,
			     options->fsync, err);

	if (rc == 0)
		make_room_to_start(output);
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
		say("the stream leaves out feature sections that pass the pipe format's 64 KiB "
		    "(bits %#x)",
		    writer_features_left_out(output->current->writer));
	return output->options->pipe ? 0 : attach(output, err);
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
	else if (attach(output, &err) < 0)
		fail(output, &err);
	else
		output->published = true;
}

static void seal(struct output *output)
{
	output->chore.stamp = output->current || output_options_stamped(output->options);
	chore_start(output, CHORE_SEAL | (output->current ? CHORE_RENEW : 0));
}

int output_tend(struct output *output, struct error *err)
{
	if (!output->failure.code && output->closing && !output->chore.steps) {
		int rc = writer_check(output->closing->writer, err);

		if (rc < 0)
			fail(output, err);
		else if (rc > 0)
			seal(output);
	}
	if (!output->failure.code && output->current &&
	    writer_check(output->current->writer, err) < 0)
		fail(output, err);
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
	return writer_finish(output->closing->writer, err) < 0 ? fail(output, err) : 0;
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

static uint64_t samples_in(const struct tally *tally)
{
	return tally->types[PERF_RECORD_SAMPLE].count;
}

/* Frees a segment whose records are not all in a file. `kept` counts those that are. */
static void write_off(struct output *output, struct segment *segment, const struct tally *kept)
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

bool output_salvage(struct output *output)
{
	AUTO(tally_done) struct tally kept = { 0 };
	struct error err;

	worker_wait(output->worker, -1);
	if (output->closing || output->whole_but_misplaced)
		write_off(output, TAKE(output->current), NULL);
	if (output->whole_but_misplaced)
		return true;

	struct segment *last = output->closing ? TAKE(output->closing) : TAKE(output->current);

	if (last && output->options->pipe) {
		/* There is no telling how much of it the reader took. */
		write_off(output, last, writer_tally(last->writer));
		return false;
	}

	if (!last || !output->published || writer_salvage(last->writer) < 0) {
		write_off(output, last, NULL);
		if (last && output->published)
			place_discard_if_empty(&output->place);
		return false;
	}

	AUTO_CLOSE int fd = fcntl(output->place.file.fd, F_DUPFD_CLOEXEC, 3);

	seal(output);
	worker_wait(output->worker, -1);
	/* The file is safe, and counting a large one takes long, so a signal may end it. */
	signals_allow_death(output->hooks->signals, true);
	if (recount(fd, output->options->path, &kept, &err) < 0)
		say("%s; the figures count only what came before that", err.message);
	signals_allow_death(output->hooks->signals, false);
	write_off(output, last, &kept);
	return true;
}

uint64_t output_room(const struct output *output)
{
	uint64_t room = output->current ? writer_room(output->current->writer) : 0;
	uint64_t used =
		output->closing ? WRITER_MEMORY_CAP - writer_room(output->closing->writer) : 0;

	return room - MIN(room, used);
}

int output_totals(const struct output *output, struct output_totals *ret)
{
	struct output_totals totals = output->sealed;

	TRY(tally_init(&totals.tally, output->sealed.tally.event_count));
	tally_merge(&totals.tally, &output->sealed.tally);
	add_segment_totals(&totals, output->closing);
	add_segment_totals(&totals, output->current);
	totals.last_path =
		output->last_path && !output->current ? output->last_path : output->options->path;
	*ret = totals;
	return 0;
}
