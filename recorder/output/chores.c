/* recorder/output/chores.c: the steps between files that block, and what follows from each. */
#include <string.h>
#include <sys/statvfs.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/output/output_private.h"

#define ROOM_TO_START (16 * MIB)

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

static void after_tidy(struct output *output)
{
	struct chore *chore = &output->chore;

	/* A segment that cannot be deleted is no reason to stop recording. */
	if (chore->failure.code)
		notice("%s", chore->failure.message);
	for (size_t at = 0; !chore->deleted.failed && at < chore->deleted.size;) {
		const char *path = (const char *)chore->deleted.data + at;

		notice_verbose("deleted %s", path);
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
		notice("%s was moved or deleted while it was being written, so it is not a segment",
		       output->options->path);
	else if (path && output->chore.steps & CHORE_RENEW)
		notice("wrote %s: %s, %s samples", path,
		       format_size(writer_size(output->closing->writer)).text,
		       format_count(writer_tally(output->closing->writer)
					    ->types[PERF_RECORD_SAMPLE]
					    .count)
			       .text);
	totals_add_segment(&output->sealed, output->closing);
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
		notice("kept the unfinished file of an earlier run as %s", chore->segment);
	else if (output->place.earlier_is_segment && !chore->failure.code)
		notice("removed the unfinished file of an earlier run, which held no samples");
	chore->steps = 0;
	output->published |= !chore->failure.code;
	if (chore->segment)
		hooks_add(output->hooks, chore->segment);
	if (chore->failure.code ||
	    (steps & CHORE_RENEW && output_attach(output, &chore->failure) < 0))
		output_fail(output, &chore->failure);
	else if (output->place.earlier_fd >= 0 || output->retention.max_files ||
		 output->retention.max_total)
		chore_start(output, CHORE_TIDY);
	if (!chore->steps)
		free(TAKE(chore->segment));
}

void chore_start(struct output *output, unsigned steps)
{
	output->chore.job = (struct job){ chore_run, chore_done };
	output->chore.steps = steps;
	output->chore.failure.code = 0;
	worker_submit(output->worker, &output->chore.job);
}

void chore_seal(struct output *output)
{
	output->chore.stamp = output->current || output_options_stamped(output->options);
	chore_start(output, CHORE_SEAL | (output->current ? CHORE_RENEW : 0));
}

/* Old segments normally go only once the recording has begun. On a full disk it never would. */
void chore_make_room(struct output *output)
{
	struct statvfs disk;

	if (!output->retention.max_total || fstatvfs(output->place.file.fd, &disk) < 0 ||
	    (uint64_t)disk.f_bavail * disk.f_frsize >= ROOM_TO_START)
		return;
	retention_apply(&output->retention, output->place.file.path, NULL, &output->chore.deleted,
			&output->chore.failure);
	after_tidy(output);
}
