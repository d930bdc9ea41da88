#include "recorder/profile/capture_set.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/units.h"
#include "recorder/events/input.h"
#include "recorder/profile/waits.h"

#define BAD_FILES_NAMED 10
#define FOLDER_DEPTH_MOST 64
#define SEGMENT_NAME \
	"*.[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]"

#define warn(set, ...) \
	(buf_printf(&(set)->warnings, __VA_ARGS__), buf_add_zeros(&(set)->warnings, 1))

static int add_file(struct capture_set *set, const char *path, bool in_folder, struct error *err)
{
	AUTO_FREE char *copy = strdup(path);

	if (!copy || ARRAY_RESERVE(set->files, set->capacity, set->count + 1) < 0)
		return error_no_memory(err);
	set->files[set->count++] = (struct capture_file){ TAKE(copy), in_folder };
	return 0;
}

/* By its name, so that one that is empty or unreadable is not missed; or else by its start. */
static bool looks_like_a_capture(const char *path, const char *name)
{
	if (!fnmatch(SEGMENT_NAME, name, 0) || !fnmatch("*.data", name, 0))
		return true;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	uint64_t magic = 0;

	if (fd < 0 || read(fd, &magic, sizeof(magic)) < 0)
		return errno != ENOENT;
	return magic == FILE_MAGIC;
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static int add_folder(struct capture_set *set, const char *path, int depth, struct error *err);

/* A link to a folder is not followed, since it may lead in a circle. */
static int add_entry(struct capture_set *set, const char *folder, const struct dirent *entry,
		     int depth, struct error *err)
{
	AUTO(buf_done) struct buf joined = { 0 };
	struct stat status;

	buf_printf(&joined, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
		   entry->d_name);
	if (joined.failed)
		return error_no_memory(err);

	const char *path = buf_text(&joined);

	if (entry->d_type != DT_REG && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
		return add_folder(set, path, depth + 1, err);
	if (entry->d_type != DT_REG && stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return 0;
	return looks_like_a_capture(path, entry->d_name) ? add_file(set, path, true, err) : 0;
}

static int add_folder(struct capture_set *set, const char *path, int depth, struct error *err)
{
	AUTO_FREE struct dirent **entries = NULL;
	int count = -1, rc = 0;

	errno = ELOOP;
	if (depth <= FOLDER_DEPTH_MOST)
		count = scandir(path, &entries, is_visible, versionsort);
	if (count < 0 && (!depth || errno == ENOMEM))
		return error_set(err, errno, "cannot read %s", path);
	if (count < 0)
		warn(set, "the folder %s was left out: %s", path, strerror(errno));
	for (int i = 0; i < count; i++) {
		rc = rc ?: add_entry(set, path, entries[i], depth, err);
		free(entries[i]);
	}
	return rc;
}

int capture_set_add(struct capture_set *set, const char *path, struct error *err)
{
	size_t before = set->count;
	struct stat status;

	if (!strcmp(path, "-") || stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
		return add_file(set, path, false, err);
	set->has_folder = true;
	TRY(add_folder(set, path, 0, err));
	if (set->count > before)
		return 0;

	int rc = error_plain(err, ENOENT, "%s is a directory with no capture in it", path);

	error_hint(err, "name a file or a folder of files; perf's directory captures, from "
			"--threads or --kcore, are not supported");
	return rc;
}

/* Goes on without a file that is at fault, unless it is the only one or its name is the fault. */
static int leave_out(struct capture_set *set, struct capture_file *file, int rc, bool partly_read,
		     struct error *err)
{
	bool of_the_file = rc == -EBADMSG || rc == -ENODATA || rc == -ENOTSUP ||
			   (file->in_folder && (rc == -ENOENT || rc == -EACCES || rc == -EIO));

	if (rc >= 0 || set->count == 1 || !of_the_file)
		return rc;
	file->trouble = strdup(err->message);
	if (!file->trouble)
		return error_no_memory(err);
	if (!set->first_failure.code)
		set->first_failure = *err;
	if (++set->bad_count <= BAD_FILES_NAMED)
		warn(set, "%s; %s%s%s%s", err->message,
		     partly_read && rc == -EBADMSG ? "only what came before that counts"
						   : "the file was left out",
		     *err->hint ? " (" : "", err->hint, *err->hint ? ")" : "");
	*err = (struct error){ 0 };
	return 0;
}

static int take_header(struct capture_set *set, struct capture_file *file,
		       const struct features *features, struct error *err)
{
	const struct clock_feature *clock =
		features_body(features, FEATURE_CLOCK_DATA, sizeof(*clock));
	const uint64_t *times = features_body(features, FEATURE_SAMPLE_TIME, 2 * sizeof(*times));
	const char *host =
		appendix_label(features, "host") ?: features_string(features, FEATURE_HOSTNAME);

	free(file->host);
	file->host = strdup(host && *host ? host : "[unknown]");
	if (!file->host || (set->choice->with_names && pod_names_load(&set->names, features) < 0))
		return error_no_memory(err);
	file->has_wall_clock = clock && clock->version == 1;
	if (file->has_wall_clock)
		file->wall_offset = clock->wall_ns - clock->clock_ns;
	/* perf leaves zeros there when it has not looked. */
	if (times && times[0] && times[0] <= times[1] && !time_is_made_up(times[1])) {
		file->has_span = true;
		file->span = (struct time_span){ times[0], times[1] + 1 };
	}
	return 0;
}

static bool is_chosen(const struct file_choice *choice, const struct capture_file *file,
		      const struct features *features)
{
	bool chosen = !choice->hosts.count;

	for (size_t i = 0; i < choice->hosts.count; i++)
		chosen |= !fnmatch(choice->hosts.items[i], file->host, 0);
	for (size_t i = 0; i < choice->labels.count; i++) {
		const char *label = choice->labels.items[i], *pattern = strchr(label, '=') + 1;
		char key[256];

		(void)snprintf(key, sizeof(key), "%.*s", (int)(pattern - 1 - label), label);

		const char *value = appendix_label(features, key);

		chosen &= value && (!strcmp(pattern, value) || !fnmatch(pattern, value, 0));
	}
	return chosen;
}

/* In a pipe, the last appendix follows the samples that it names. */
static bool has_late_names(const struct capture_set *set, const struct capture *capture)
{
	return capture->pipe && (appendix_cursor(&capture->features, APPENDIX_SYMBOLS).left ||
				 (set->choice->with_names &&
				  schema_samples_have(&capture->schema, PERF_SAMPLE_CGROUP)));
}

static int look_ahead(struct capture_set *set, struct capture_file *file, struct reader *reader,
		      struct error *err)
{
	uint64_t first = 0, last = 0;

	TRY(reader_look_ahead(reader, &first, &last, err));
	file->has_span = true;
	file->span = (struct time_span){ first, first ? last + 1 : 0 };
	return take_header(set, file, &reader_capture(reader)->features, err);
}

static bool can_reopen(const char *path)
{
	struct stat status;

	return strcmp(path, "-") != 0 && (stat(path, &status) < 0 || S_ISREG(status.st_mode));
}

static int refuse_no_clock(const struct capture *capture, struct error *err)
{
	int rc = error_plain(err, ENODATA, "%s has no wall clock", capture->name);

	error_hint(err, "record with -k monotonic, as --switch-output does by itself; or give "
			"+DURATION or timestamps");
	return rc;
}

/* Among several, a cut file may be half of an upload whose whole is there too. */
static unsigned reading_flags(const struct capture_set *set)
{
	return set->choice->to_cut && set->count == 1 ? READER_TO_CUT : 0;
}

/* Learns what the choice turns on, from the header if that has it. */
static int survey(struct capture_set *set, struct capture_file *file, struct error *err)
{
	AUTO(reader_release) struct reader *header = NULL;
	const struct time_request *time = &set->choice->time;

	if (file->in_folder || can_reopen(file->path))
		TRY(reader_open(file->path, reading_flags(set) | READER_HEADER_ONLY, &header, err));
	else
		TRY(input_open(file->path, reading_flags(set), &file->stream, err));

	struct reader *reader = header ?: file->stream;
	const struct capture *capture = reader_capture(reader);

	TRY(take_header(set, file, &capture->features, err));
	file->passed_over = !is_chosen(set->choice, file, &capture->features);
	if (file->passed_over) {
		file->has_span = false; /* another host's times are not what the files cover */
		return 0;
	}
	if (time_request_is_wall(time) && !file->has_wall_clock)
		return refuse_no_clock(capture, err);
	if (has_late_names(set, capture) || (time->text && file->has_wall_clock && !file->has_span))
		return look_ahead(set, file, reader, err);
	return 0;
}

static bool is_in_play(const struct capture_file *file)
{
	return !file->trouble && !file->passed_over;
}

static bool has_samples(const struct capture_file *file)
{
	return !file->trouble && file->has_span && file->span.to;
}

static struct time_span span_of(const struct capture_file *file, bool wall)
{
	uint64_t offset = wall ? file->wall_offset : 0;

	return (struct time_span){ file->span.from + offset, file->span.to + offset };
}

/* A store can hold a segment twice, as under two prefixes, and a shell's pattern can name both. */
static int leave_out_copies(struct capture_set *set, struct error *err)
{
	AUTO(hashmap_done) struct hashmap seen = { 0 };

	for (struct capture_file *file = set->files; file < set->files + set->count; file++) {
		if (!(file->in_folder || file->has_wall_clock) || !is_in_play(file) ||
		    !has_samples(file))
			continue;

		uint64_t key = hash_bytes(file->host, strlen(file->host)) +
			       hash_bytes(&file->span, sizeof(file->span)) +
			       hash_mix(file->wall_offset);
		const struct capture_file *same = hashmap_get(&seen, key);

		if (same)
			TRY(leave_out(set, file,
				      error_plain(err, EBADMSG, "%s has the same samples as %s",
						  file->path, same->path),
				      false, err));
		else if (hashmap_put(&seen, key, file) < 0)
			return error_no_memory(err);
	}
	return 0;
}

static int place_wall_window(struct capture_set *set, struct error *err)
{
	AUTO_FREE struct time_span *covered = calloc(set->count, sizeof(*covered));
	size_t count = 0;

	if (!covered)
		return error_no_memory(err);
	for (const struct capture_file *file = set->files; file < set->files + set->count; file++)
		if (is_in_play(file) && has_samples(file))
			covered[count++] = span_of(file, true);
	set->window_is_wall = true;
	return time_request_place(&set->choice->time, covered, count, &set->window, err);
}

/* The first sample is found on the wall clock if every file has one: hosts share no other. */
static void place_other_window(struct capture_set *set)
{
	const struct time_request *time = &set->choice->time;
	const struct capture_file *end = set->files + set->count;
	bool relative = time_request_is_relative(time), several_hosts = false;
	bool wall = relative && time->from.kind != MOMENT_TIMESTAMP &&
		    time->to.kind != MOMENT_TIMESTAMP;
	uint64_t origin = UINT64_MAX;
	const char *host = NULL;

	for (const struct capture_file *file = set->files; file < end; file++) {
		if (!is_in_play(file))
			continue;
		host = host ?: file->host;
		several_hosts |= strcmp(host, file->host) != 0;
		wall &= file->has_wall_clock;
		set->window_floats |= relative && !file->has_span;
	}
	for (const struct capture_file *file = set->files; file < end; file++)
		if (is_in_play(file) && has_samples(file))
			origin = MIN(origin, span_of(file, wall).from);
	set->window = time_request_from(time, origin == UINT64_MAX ? 0 : origin);
	set->window_is_wall = wall;
	if (several_hosts && !wall)
		warn(set,
		     "the files are from several hosts, whose timestamps count from different "
		     "boots, so '%s' is another time on each",
		     time->text);
}

static int choose(struct capture_set *set, struct error *err)
{
	const struct file_choice *choice = set->choice;
	struct capture_file *end = set->files + set->count;
	size_t in_play = 0;

	set->window.to = UINT64_MAX;
	for (struct capture_file *file = set->files; file < end; file++) {
		TRY(leave_out(set, file, survey(set, file, err), false, err));
		in_play += is_in_play(file);
	}
	/* If the window misses the rest, that is the answer, and no failure. */
	if (in_play)
		set->first_failure = (struct error){ 0 };
	if (!in_play && set->bad_count < set->count)
		warn(set, "no file is of that host or has those labels; lrec inspect --by host "
			  "lists them");
	if (in_play && time_request_is_wall(&choice->time))
		TRY(place_wall_window(set, err));
	else if (in_play && choice->time.text)
		place_other_window(set);
	for (struct capture_file *file = set->files; choice->time.text && file < end; file++)
		file->passed_over |=
			file->has_span && !set->window_floats &&
			!(has_samples(file) &&
			  time_spans_meet(span_of(file, set->window_is_wall), set->window));
	return leave_out_copies(set, err);
}

static int open_file(struct capture_set *set, struct capture_file *file, struct reader **ret,
		     struct error *err)
{
	*ret = TAKE(file->stream);
	if (*ret)
		return 0;
	TRY(input_open(file->path, reading_flags(set), ret, err));
	return has_late_names(set, reader_capture(*ret)) ? look_ahead(set, file, *ret, err) : 0;
}

int capture_set_read(struct capture_set *set, capture_read_fn *read, void *context,
		     struct error *err)
{
	TRY(choose(set, err));
	for (struct capture_file *file = set->files; file < set->files + set->count; file++) {
		AUTO(reader_release) struct reader *reader = NULL;

		if (!is_in_play(file))
			continue;
		TRY(leave_out(set, file, open_file(set, file, &reader, err), false, err));
		if (!file->trouble)
			TRY(leave_out(set, file, read(context, file, reader, err), true, err));
		set->read_count += !file->trouble;
	}
	/* If none that was wanted could be read, there is no "rest". */
	if (set->bad_count == set->count ||
	    (!set->read_count && set->first_failure.code == ENODATA)) {
		*err = set->first_failure;
		return error_prefix(err, "none of the %s files can be used",
				    format_count(set->bad_count).text);
	}
	if (set->bad_count > BAD_FILES_NAMED)
		warn(set, "and likewise %s more files, which lrec inspect lists",
		     format_count(set->bad_count - BAD_FILES_NAMED).text);
	return set->warnings.failed ? error_no_memory(err) : 0;
}

struct time_span capture_set_window(const struct capture_set *set, const struct capture_file *file)
{
	/* Signed, since the window may begin before the file's host booted. */
	__int128 offset = set->window_is_wall ? (int64_t)file->wall_offset : 0;

	return (struct time_span){ (uint64_t)MIN(MAX(set->window.from - offset, 0), UINT64_MAX),
				   (uint64_t)MIN(MAX(set->window.to - offset, 0), UINT64_MAX) };
}

static void widen(struct time_span *all, struct time_span one)
{
	*all = (struct time_span){ MIN(all->from, one.from), MAX(all->to, one.to) };
}

void capture_set_describe(const struct capture_set *set, struct buf *out)
{
	struct time_span own = { UINT64_MAX }, wall = own, gap = { 0, UINT64_MAX };

	for (const struct capture_file *file = set->files; file < set->files + set->count; file++) {
		if (!has_samples(file))
			continue;
		widen(&own, file->span);
		if (!file->has_wall_clock)
			continue;

		struct time_span span = span_of(file, true);

		widen(&wall, span);
		if (span.to <= set->window.from)
			gap.from = MAX(gap.from, span.to);
		else
			gap.to = MIN(gap.to, span.from);
	}
	if (own.to && !time_request_is_wall(&set->choice->time))
		buf_printf(out, "the timestamps run from %.6f to %.6f%s", (double)own.from / 1e9,
			   (double)own.to / 1e9, wall.to ? ", and " : "");
	if (wall.to)
		buf_printf(out, "the files cover %s to %s", format_wall_time(wall.from).text,
			   format_wall_time(wall.to + NS_PER_SEC - 1).text);
	if (set->window_is_wall && gap.from && gap.to != UINT64_MAX && gap.to >= set->window.to)
		buf_printf(out, ", with nothing from %s to %s", format_wall_time(gap.from).text,
			   format_wall_time(gap.to).text);
}

void capture_set_done(struct capture_set *set)
{
	for (size_t i = 0; i < set->count; i++) {
		free(set->files[i].path);
		free(set->files[i].host);
		free(set->files[i].trouble);
		reader_free(set->files[i].stream);
	}
	free(set->files);
	pod_names_done(&set->names);
	buf_done(&set->warnings);
}
