#include "recorder/output/files.h"

#include <string.h>
#include <sys/statvfs.h>

#include "common/notice.h"

#define ROOM_TO_START (16 * MIB)

static int take_step(struct files *files, struct error *err)
{
	struct place *place = &files->place;

	if (files->step == FILE_PUBLISH)
		return place_publish(place, &files->segment, err);
	if (files->step == FILE_TIDY) {
		place_let_go(place);
		return retention_apply(&files->retention, place->file.path,
				       files->stamp ? files->segment : NULL, &files->deleted, err);
	}
	TRY(place_seal(place, files->stamp, &files->segment, err));
	return files->step == FILE_SWITCH ? place_renew(place, err) : 0;
}

static void run_step(struct job *job)
{
	struct files *files = CONTAINER_OF(job, struct files, job);

	take_step(files, &files->failure);
}

static void after_tidy(struct files *files)
{
	/* A segment that cannot be deleted is no reason to stop recording. */
	if (files->failure.code)
		notice("%s", files->failure.message);
	for (size_t at = 0; !files->deleted.failed && at < files->deleted.size;) {
		const char *path = (const char *)files->deleted.data + at;

		notice_verbose("deleted %s", path);
		hooks_forget(files->hooks, path);
		files->deleted_count++;
		at += strlen(path) + 1;
	}
	buf_clear(&files->deleted);
}

/* Returns whether there is anything to tidy. */
static bool after_step(struct files *files, enum file_step step)
{
	if (step != FILE_PUBLISH && !files->segment && !files->failure.code)
		notice("%s was moved or deleted while it was being written, so it is not a segment",
		       files->options->path);
	else if (step == FILE_PUBLISH && files->segment)
		notice("kept the unfinished file of an earlier run as %s", files->segment);
	else if (step == FILE_PUBLISH && files->place.earlier_is_segment && !files->failure.code)
		notice("removed the unfinished file of an earlier run, which held no samples");

	bool goes_on = files->step_done(files->context, step, files->segment, &files->failure);

	if (files->segment)
		hooks_add(files->hooks, files->segment);
	return goes_on && (files->place.earlier_fd >= 0 || files->retention.max_files ||
			   files->retention.max_total);
}

static void finish_step(struct job *job)
{
	struct files *files = CONTAINER_OF(job, struct files, job);
	enum file_step step = files->step;

	files->step = FILE_IDLE;
	if (step == FILE_TIDY)
		after_tidy(files);
	else if (after_step(files, step))
		files_start(files, FILE_TIDY);
	if (!files->step)
		free(TAKE(files->segment));
}

void files_start(struct files *files, enum file_step step)
{
	if (step == FILE_SEAL || step == FILE_SWITCH)
		files->stamp = step == FILE_SWITCH || output_options_stamped(files->options);
	files->job = (struct job){ run_step, finish_step };
	files->step = step;
	files->failure.code = 0;
	worker_submit(files->worker, &files->job);
}

void files_wait(struct files *files)
{
	worker_wait(files->worker, -1);
}

/* Old segments normally go only once the recording has begun. On a full disk it never would. */
static void make_room(struct files *files)
{
	struct statvfs disk;

	if (!files->retention.max_total || fstatvfs(files->place.file.fd, &disk) < 0 ||
	    (uint64_t)disk.f_bavail * disk.f_frsize >= ROOM_TO_START)
		return;
	retention_apply(&files->retention, files->place.file.path, NULL, &files->deleted,
			&files->failure);
	after_tidy(files);
}

int files_open(struct files *files, struct loop *loop, struct error *err)
{
	const struct output_options *options = files->options;

	files->loop = loop;
	files->place = (struct place)PLACE_INIT;
	files->retention = (struct retention){ options->max_files, options->max_total };
	TRY(place_claim(&files->place, options->path,
			output_options_segmented(options) || options->timestamp_name,
			options->fsync, err));
	make_room(files);
	TRY(worker_new("lrec-files", &files->worker, err));
	return loop_watch_worker(loop, files->worker, err);
}

void files_done(struct files *files)
{
	if (files->worker)
		loop_unwatch(files->loop, worker_fd(files->worker));
	worker_free(files->worker);
	place_done(&files->place);
	retention_done(&files->retention);
	buf_done(&files->deleted);
}
