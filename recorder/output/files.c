#include "recorder/output/files.h"

#include "common/notice.h"

static bool made_room(struct files *files, int rc)
{
	return (rc == -ENOSPC || rc == -EDQUOT) && keeper_make_room(&files->keeper);
}

/* A new name can need space too. Each is tried again only while it has not been made. */
static int take_step(struct files *files, struct error *err)
{
	struct place *place = &files->place;
	int rc;

	if (files->step == FILE_PUBLISH) {
		do
			rc = place_publish(place, &files->segment, err);
		while (place->file.temporary && made_room(files, rc));
		return rc;
	}
	do
		rc = place_seal(place, files->stamp, &files->segment, err);
	while (!files->segment && place->file.fd >= 0 && made_room(files, rc));
	if (rc < 0 || files->step != FILE_SWITCH)
		return rc;
	do
		rc = place_renew(place, err);
	while (place->file.fd < 0 && made_room(files, rc));
	return rc;
}

static void run_step(struct job *job)
{
	struct files *files = CONTAINER_OF(job, struct files, job);

	if (files->step == FILE_TIDY) {
		place_let_go(&files->place);
		keeper_tidy(&files->keeper);
	} else if (files->step == FILE_MAKE_ROOM) {
		files->failure.code = keeper_make_room(&files->keeper) ? 0 : ENOSPC;
	} else if (take_step(files, &files->failure) == 0) {
		files->failure.code = 0;
	}
}

static void after_step(struct files *files, enum file_step step)
{
	if (step != FILE_PUBLISH && !files->segment && !files->failure.code)
		notice("%s was moved or deleted while it was being written, so it is not a segment",
		       files->options->path);
	else if (step == FILE_PUBLISH && files->segment)
		notice("kept the unfinished file of an earlier run as %s", files->segment);
	else if (step == FILE_PUBLISH && files->place.earlier_is_segment && !files->failure.code)
		notice("removed the unfinished file of an earlier run, which held no samples");

	bool goes_on = files->step_done(files->context, step, files->segment, &files->failure);

	files->published |= goes_on;
	if (files->segment)
		keeper_file_finished(&files->keeper, files->segment);
	free(TAKE(files->segment));
	files->tidy_wanted |= files->published &&
			      (files->place.earlier_fd >= 0 || keeper_has_work(&files->keeper));
}

static void finish_step(struct job *job)
{
	struct files *files = CONTAINER_OF(job, struct files, job);
	enum file_step step = files->step;

	keeper_end(&files->keeper, files->published);
	if (step == FILE_MAKE_ROOM)
		files->step_done(files->context, step, NULL, &files->failure);
	else if (step != FILE_TIDY)
		after_step(files, step);
	files->step = FILE_IDLE;
	if (files->tidy_wanted)
		files_start(files, FILE_TIDY);
}

static void hook_ended(void *context, const char *path, bool succeeded)
{
	struct files *files = context;

	keeper_hook_ended(&files->keeper, path, succeeded);
	files->tidy_wanted |= files->published && keeper_has_work(&files->keeper);
	if (files->tidy_wanted && !files->step)
		files_start(files, FILE_TIDY);
}

void files_start(struct files *files, enum file_step step)
{
	if (step == FILE_SEAL || step == FILE_SWITCH)
		files->stamp = step == FILE_SWITCH || output_options_stamped(files->options);
	files->job = (struct job){ run_step, finish_step };
	files->step = step;
	files->tidy_wanted &= step != FILE_TIDY;
	files->failure.code = 0;
	keeper_begin(&files->keeper);
	worker_submit(files->worker, &files->job);
}

void files_wait(struct files *files)
{
	worker_wait(files->worker, -1);
}

static int claim(struct files *files, struct error *err)
{
	const struct output_options *options = files->options;

	return place_claim(&files->place, options->path,
			   output_options_segmented(options) || options->timestamp_name,
			   options->fsync, err);
}

int files_open(struct files *files, struct loop *loop, struct error *err)
{
	files->loop = loop;
	files->place = (struct place)PLACE_INIT;
	files->keeper = (struct keeper){ files->options, files->hooks };

	int rc = claim(files, err);

	/* Only a claim that succeeds tells where a link leads. */
	if (rc == -ENOSPC || rc == -EDQUOT)
		TRY(keeper_open(&files->keeper, files->options->path, err));
	while (made_room(files, rc))
		rc = claim(files, err);
	keeper_end(&files->keeper, false);
	TRY(rc);
	TRY(keeper_open(&files->keeper, files->place.file.path, err));
	TRY(worker_new("lrec-files", &files->worker, err));
	hooks_listen(files->hooks, hook_ended, files);
	return loop_watch_worker(loop, files->worker, err);
}

void files_done(struct files *files)
{
	hooks_listen(files->hooks, NULL, NULL);
	if (files->worker)
		loop_unwatch(files->loop, worker_fd(files->worker));
	worker_free(files->worker);
	place_done(&files->place);
	keeper_done(&files->keeper);
}
