/* Each capture of a set gets a pass of its own, and then the set its warnings. */
#include <string.h>
#include <sys/stat.h>

#include "common/feature_parse.h"
#include "common/units.h"
#include "recorder/events/input.h"
#include "recorder/profile/gatherer.h"
#include "recorder/profile/skid.h"

/* What the captures of one profile share. */
struct gathering {
	struct profile *profile;
	const struct capture_set *set;
	const struct sample_choice *choice;
	struct resolver *resolver;
	struct hashmap matched; /* see struct owners */
	struct renames renames;
};

static void gatherer_release(struct gatherer **pointer)
{
	struct gatherer *gatherer = *pointer;

	if (!gatherer)
		return;
	hashmap_done_with_values(&gatherer->readings);
	hashmap_done(&gatherer->threads);
	buf_done(&gatherer->chain);
	owners_done(&gatherer->owners);
	task_table_done(&gatherer->tasks);
	timeline_done(&gatherer->queue);
	for (size_t i = 0; i < gatherer->event_count; i++)
		profile_event_done(&gatherer->events[i].skidded);
	free(gatherer->events);
	free(gatherer->stack);
	free(gatherer->namer);
	free(gatherer);
}

/* A file that has changed since the capture was written is not the one that ran. */
static uint64_t written_at(const struct reader *reader)
{
	struct stat status;

	if (fstat(reader_fd(reader), &status) < 0 || !S_ISREG(status.st_mode))
		return 0;
	return ((uint64_t)status.st_mtime + 1) * NS_PER_SEC;
}

static void note_times(const struct gatherer *gatherer, const struct capture_file *file)
{
	struct profile *profile = gatherer->profile;
	const uint64_t times[] = { gatherer->first_time, gatherer->last_time };

	for (size_t i = 0; gatherer->first_time && i < ARRAY_SIZE(times); i++) {
		note_time(&profile->first_time, &profile->last_time, times[i]);
		if (file->has_wall_clock)
			note_time(&profile->first_wall, &profile->last_wall,
				  times[i] + file->wall_offset);
	}
}

static void note_compact(const struct gatherer *gatherer)
{
	const struct time_request *time = &gatherer->set->choice->time;

	if (!features_version_has(&gatherer->capture->features, "compact"))
		return;
	gatherer->profile->compact = true;
	if (time->from.kind || time->to.kind)
		profile_warn(gatherer->profile,
			     "a compact capture has an interval's samples at its "
			     "start, so times choose whole intervals");
	if (gatherer->choice->history)
		profile_warn(gatherer->profile,
			     "a compact capture has an interval's samples at its "
			     "start, so their order within it is not known");
	if (gatherer->choice->pids.count || gatherer->choice->tids.count)
		profile_warn(gatherer->profile,
			     "in a compact capture, tasks that began and ended within an interval "
			     "share made-up ids, so their own find nothing; --comm does");
}

/* A history has one clock. */
static int choose_clock(struct profile *profile, const struct capture_file *file, struct error *err)
{
	if (!profile->history_to)
		profile->history_is_wall = file->has_wall_clock;
	if (profile->history_is_wall == file->has_wall_clock)
		return 0;

	int rc = error_usage(err,
			     "%s cannot be put in order with the files before it, since only "
			     "some have a wall clock",
			     file->path);

	error_hint(err, "read them apart, or record all with -k monotonic");
	return rc;
}

/* Where the first sample is known only as the files are read, a later file must not move it. */
static int refuse_earlier(const char *path, struct error *err)
{
	int rc = error_usage(err, "--time counts from the first sample, and %s has an earlier one",
			     path);

	error_hint(err, "name the earliest file first, or give timestamps");
	return rc;
}

static int gather_file(void *context, const struct capture_file *file, struct reader *reader,
		       struct error *err)
{
	struct gathering *gathering = context;
	struct profile *profile = gathering->profile;
	const struct sample_choice *choice = gathering->choice;
	struct resolver *resolver = gathering->resolver;
	uint64_t origin = profile->first_seen;
	AUTO(gatherer_release) struct gatherer *gatherer = calloc(1, sizeof(*gatherer));

	if (!gatherer)
		return error_no_memory(err);
	gatherer->profile = profile;
	gatherer->choice = choice;
	gatherer->resolver = resolver;
	gatherer->capture = reader_capture(reader);
	gatherer->set = gathering->set;
	gatherer->file = file;
	gatherer->renames = &gathering->renames;
	gatherer->window = capture_set_window(gathering->set, file);
	gatherer->needs_owners =
		choice_needs_cgroups(choice) || choice->by == BY_HOST || choice->with_tags;
	gatherer->owners = (struct owners){ .profile = profile,
					    .names = &gathering->set->names,
					    .filters = choice->owners,
					    .matched = &gathering->matched,
					    .features = &gatherer->capture->features,
					    .host = file->host,
					    .by = choice->by,
					    .by_name = choice_asks_for_names(choice),
					    .with_tags = choice->with_tags };
	task_table_init(&gatherer->tasks);
	gatherer->tasks.notes_size = sizeof(struct frame_notes);
	gatherer->tasks.keep_old_image = true;
	gatherer->stack = stack_new();
	gatherer->namer = frame_namer_new(resolver, &gatherer->tasks);
	if (!gatherer->stack || !gatherer->namer)
		return error_no_memory(err);
	resolver_begin(resolver, profile, &gatherer->capture->features, written_at(reader));
	note_compact(gatherer);
	if (choice->history)
		TRY(choose_clock(profile, file, err));
	TRY(gatherer_add_events(gatherer, err));

	int rc = gatherer_replay(gatherer, reader, err);

	if (rc < 0 && rc != -EBADMSG)
		return rc;
	for (size_t i = 0; i < gatherer->event_count; i++)
		if (skid_mend(profile->labels, gatherer->events[i].counted,
			      &gatherer->events[i].skidded) < 0)
			return error_no_memory(err);
	/* The two kinds of record tell of the same loss. */
	profile->lost += MAX(gatherer->lost_records, gatherer->lost_samples);
	note_times(gatherer, file);
	TRY(rc);
	if (gathering->set->window_floats && profile->first_seen < origin)
		return refuse_earlier(file->path, err);
	input_say_unread(gatherer->capture);
	return profile->warnings.failed ? error_no_memory(err) : 0;
}

static void warn_of_owners(const struct gathering *gathering)
{
	static const char *const kinds[FILTER_COUNT] = { "container", "pod", "cgroup" };
	const struct sample_choice *choice = gathering->choice;
	struct profile *profile = gathering->profile;

	for (enum owner_filter filter = 0; filter < FILTER_COUNT && profile->seen; filter++)
		for (size_t i = 0; i < choice->owners[filter].count; i++)
			if (!hashmap_get(&gathering->matched,
					 (uintptr_t)choice->owners[filter].items[i]))
				profile_warn(profile,
					     "no sample is of the %s '%s'; --by %s lists them",
					     kinds[filter], choice->owners[filter].items[i],
					     kinds[filter]);
	if (profile->unnamed_owners &&
	    (choice_asks_for_names(choice) || choice_filters_owners(choice)))
		profile_warn(profile,
			     "%s %ss are of %s that the recorder found no name for, so only "
			     "ids tell whose they are",
			     format_count(profile->unnamed_owners).text,
			     profile_sample_word(profile),
			     choice_asks_for_names(choice) ? "pods or cgroups" : "cgroups");
}

static void warn_of_nothing(const struct gathering *gathering)
{
	const struct time_request *time = &gathering->set->choice->time;
	const struct sample_choice *choice = gathering->choice;
	struct profile *profile = gathering->profile;
	AUTO(buf_done) struct buf cover = { 0 };

	for (size_t i = 0; i < profile->event_count; i++)
		if (profile->events[i]->samples)
			return;
	if (time->text)
		capture_set_describe(gathering->set, &cover);
	if (time->text && !cover.size && profile->seen)
		buf_printf(&cover, "the timestamps run from %.6f to %.6f",
			   (double)profile->first_seen / 1e9, (double)profile->last_seen / 1e9);
	if (cover.size)
		profile_warn(profile, "no sample passed the filters; %s%s", buf_text(&cover),
			     time_request_is_wall(time) ? ""
			     : time->from.ns > 1000000000 * NS_PER_SEC
				     ? "; seconds since 1970 need an @"
				     : ", and +1s means a second after the first");
	else if (profile->seen && (choice->comm || choice->pids.count || choice->tids.count))
		profile_warn(profile, "no sample passed the filters; --by thread lists the tasks");
	profile->warnings.failed |= cover.failed;
}

/* So that a window that misses every file still has the events, and a misspelt one is noticed. */
static int list_events(struct gathering *gathering, struct error *err)
{
	const struct capture_set *set = gathering->set;

	for (const struct capture_file *file = set->files; file < set->files + set->count; file++) {
		AUTO(reader_release) struct reader *opened = NULL;

		if (file->trouble)
			continue;
		if (!file->stream)
			TRY(input_open(file->path, READER_HEADER_ONLY, &opened, err));

		struct gatherer gatherer = {
			.set = set,
			.profile = gathering->profile,
			.choice = &(struct sample_choice){ .wall = gathering->choice->wall },
			.capture = reader_capture(file->stream ?: opened)
		};
		int rc = gatherer_add_events(&gatherer, err);

		free(gatherer.events);
		return rc;
	}
	return 0;
}

int gather_set(struct profile *profile, struct capture_set *set, const struct sample_choice *choice,
	       struct resolver *resolver, struct error *err)
{
	struct gathering gathering = { profile, set, choice, resolver };
	int rc = capture_set_read(set, gather_file, &gathering, err);

	for (struct feature_cursor rest = { set->warnings.data, set->warnings.size };
	     rc == 0 && rest.left;)
		profile_warn(profile, "%s", appendix_take_text(&rest));
	if (rc == 0 && !profile->event_count)
		rc = list_events(&gathering, err);
	if (rc == 0 && renames_apply(&gathering.renames, profile) < 0)
		rc = error_no_memory(err);
	renames_done(&gathering.renames);
	warn_of_owners(&gathering);
	warn_of_nothing(&gathering);
	hashmap_done(&gathering.matched);
	profile->files_read += set->read_count;
	profile->files_bad += set->bad_count;
	profile->files_skipped += set->count - set->read_count - set->bad_count;
	return rc == 0 && profile->warnings.failed ? error_no_memory(err) : rc;
}

int gather(struct profile *profile, const char *path, const struct sample_choice *choice,
	   struct resolver *resolver, struct error *err)
{
	struct file_choice all = { .with_names = sample_choice_needs_names(choice) };
	AUTO(capture_set_done) struct capture_set set = { &all };

	TRY(capture_set_add(&set, path, err));
	return gather_set(profile, &set, choice, resolver, err);
}
