#include "recorder/output/place.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "recorder/output/leftover.h"

#define CAPTURE_MODE 0600
#define LOCK_TRIES 20
#define LOCK_PAUSE_US 10000

static int refuse_second_writer(const char *path, struct error *err)
{
	int rc = error_plain(err, EBUSY, "another lrec is writing %s", path);

	error_hint(err, "stop it, or name another file with -o");
	return rc;
}

/* A killed lrec's lock can outlive it by a moment, while the kernel takes its io_uring down.
 * A filesystem without locks is no reason not to record. */
static bool is_locked_by_another(int fd)
{
	for (int tries = 0; tries < LOCK_TRIES; tries++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
			return false;
		usleep(LOCK_PAUSE_US);
	}
	return true;
}

/* Why a rename of `path` is bound to fail, or NULL. */
static const char *obstacle_to_moving(const char *path)
{
	AUTO_FREE char *copy = strdup(path);
	struct statx file;
	struct stat folder;

	if (!copy || statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_UID, &file) < 0 ||
	    stat(dirname(copy), &folder) < 0)
		return NULL;
	if (file.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return "it is a mount point";
	if (file.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND))
		return "it is immutable or append-only";
	if (folder.st_mode & S_ISVTX && geteuid() && geteuid() != file.stx_uid &&
	    geteuid() != folder.st_uid)
		return "it is another user's, in a sticky directory";
	return NULL;
}

static int check_movable(const char *path, struct error *err)
{
	const char *obstacle = obstacle_to_moving(path);

	if (!obstacle)
		return 0;

	int rc = error_plain(err, EPERM, "cannot move %s out of the way: %s", path, obstacle);

	error_hint(err, "name another file with -o");
	return rc;
}

static int old_name(const struct place *place, char ret[static PATH_MAX], struct error *err)
{
	struct stat status;

	snprintf(ret, PATH_MAX, "%s.old", place->file.path);
	if (lstat(ret, &status) < 0)
		return errno == ENOENT ? 0
				       : error_set(err, errno,
						   "cannot keep the earlier capture as %s", ret);
	if (S_ISREG(status.st_mode))
		return check_movable(ret, err);

	int rc = error_plain(err, EEXIST,
			     "cannot keep the earlier capture as %s, which is not a regular file",
			     ret);

	error_hint(err, "move that away, or name another file with -o");
	return rc;
}

/* An empty file of the user's own was made for this run, perhaps where no other can be made: as a
 * bind mount, or in a folder that is someone else's. */
static bool borrow_empty_file(struct place *place, const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size ||
	    status.st_uid != geteuid() || status.st_nlink != 1 || outfile_is_stream(path))
		return false;

	AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0 || is_locked_by_another(fd) || fcntl(fd, F_SETFL, 0) < 0 ||
	    fchmod(fd, CAPTURE_MODE) < 0)
		return false;
	place->file.path = realpath(path, NULL);
	if (!place->file.path)
		return false;
	place->file.kind = OUTFILE_REGULAR;
	place->file.fd = fd_take(&fd);
	place->borrowed = true;
	return true;
}

static int examine_earlier(struct place *place, bool segments, struct error *err)
{
	const char *path = place->file.path;
	char old[PATH_MAX];
	struct stat status;

	/* Another user's capture cannot be read, or locked, but it can be moved. */
	place->earlier_fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
	if (place->earlier_fd >= 0 && is_locked_by_another(place->earlier_fd))
		return refuse_second_writer(path, err);
	TRY(check_movable(path, err));
	if (segments && fstat(place->earlier_fd, &status) == 0)
		place->earlier_is_segment =
			leftover_is_unfinished(place->earlier_fd, (uint64_t)status.st_size);
	return place->earlier_is_segment ? 0 : old_name(place, old, err);
}

static int check_stream(const struct place *place, struct error *err)
{
	if (!isatty(place->file.fd))
		return 0;

	int rc = error_usage(err, "will not write binary data to a terminal");

	error_hint(err, "pipe it to a reader such as 'perf script', or name a file with -o");
	return rc;
}

int place_claim(struct place *place, const char *path, bool segments, bool sync, struct error *err)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

	place->sync = sync;
	if (strlen(name) + (segments ? 1 + STAMP_DIGITS : 0) > NAME_MAX)
		return error_usage(err, "the output's name is too long: it has room for %d bytes",
				   NAME_MAX - (segments ? 1 + STAMP_DIGITS : 0));
	if (borrow_empty_file(place, path))
		return 0;
	TRY(outfile_open(&place->file, path, CAPTURE_MODE, err));
	if (!place->file.temporary)
		return check_stream(place, err);
	/* Whatever the umask says. A filesystem without modes may refuse. */
	fchmod(place->file.fd, CAPTURE_MODE);
	flock(place->file.fd, LOCK_EX | LOCK_NB);
	return place->file.kind == OUTFILE_REGULAR ? examine_earlier(place, segments, err) : 0;
}

static int sync_folder(const struct place *place, struct error *err)
{
	if (!place->sync)
		return 0;

	AUTO_FREE char *copy = strdup(place->file.path);
	AUTO_CLOSE int fd = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0 || fsync(fd) < 0)
		return error_set(err, errno, "cannot sync the directory of %s", place->file.path);
	return 0;
}

static long utc_offset(time_t seconds)
{
	struct tm local = { 0 };

	localtime_r(&seconds, &local);
	return local.tm_gmtoff;
}

/* Clocks that go back show an hour twice, and switches at an interval would then repeat names that
 * a store has already. So around that change, hundredths are even before it and odd after it. */
static bool may_repeat(uint64_t hundredths)
{
	time_t seconds = (time_t)(hundredths / 100), margin = 3 * (time_t)3600;
	long after = utc_offset(seconds + margin);

	return utc_offset(seconds - margin) > after &&
	       (utc_offset(seconds) == after) != hundredths % 2;
}

/* A name that is taken, or that this run has just used, gives way to the next hundredth. */
static int rename_with_time(struct place *place, uint64_t wall_ns, char **ret, struct error *err)
{
	const char *path = place->file.path;
	uint64_t hundredths = wall_ns / (10 * NS_PER_MS);
	char name[PATH_MAX + 32];
	int rc = -EEXIST;

	if (place->last_stamp - hundredths < 100)
		hundredths = place->last_stamp + 1;
	for (; rc == -EEXIST; place->last_stamp = hundredths++) {
		time_t seconds = (time_t)(hundredths / 100);
		struct tm local;
		char stamp[24];

		if (may_repeat(hundredths))
			continue;
		strftime(stamp, sizeof(stamp), "%Y%m%d%H%M%S", localtime_r(&seconds, &local));
		snprintf(name, sizeof(name), "%s.%s%02u", path, stamp,
			 (unsigned)(hundredths % 100));
		rc = outfile_rename_new(path, name);
	}
	if (rc < 0)
		return error_set(err, -rc, "cannot rename %s to %s", path, name);
	*ret = strdup(name);
	return *ret ? 0 : error_no_memory(err);
}

static int remove_earlier(const char *path, struct error *err)
{
	return unlink(path) < 0 ? error_set(err, errno, "cannot replace %s", path) : 0;
}

/* One without records, as --overwrite leaves, would only be shipped and push real segments out. */
static int keep_leftover(struct place *place, const struct stat *status, char **ret_segment,
			 struct error *err)
{
	uint64_t written_ns =
		(uint64_t)status->st_mtim.tv_sec * NS_PER_SEC + (uint64_t)status->st_mtim.tv_nsec;

	leftover_trim(place->file.path, status);
	if (leftover_is_empty(place->earlier_fd))
		return remove_earlier(place->file.path, err);
	return rename_with_time(place, written_ns, ret_segment, err);
}

static int move_earlier(struct place *place, char **ret_segment, struct error *err)
{
	const char *path = place->file.path;
	char old[PATH_MAX];
	struct stat status;

	if (place->file.kind != OUTFILE_REGULAR || lstat(path, &status) < 0 ||
	    !S_ISREG(status.st_mode))
		return 0;
	if (place->earlier_is_segment)
		return keep_leftover(place, &status, ret_segment, err);
	if (!status.st_size)
		return remove_earlier(path, err);
	TRY(old_name(place, old, err));

	/* Freeing a large file is slow. Held open, it is freed later, not inside a rename. */
	int oldest = open(old, O_PATH | O_CLOEXEC | O_NOFOLLOW);

	if (rename(path, old) < 0) { /* NOLINT(readability-suspicious-call-argument) */
		fd_close(&oldest);
		return error_set(err, errno, "cannot keep the earlier capture as %s", old);
	}
	fd_close(&place->earlier_fd);
	place->earlier_fd = oldest;
	return 0;
}

int place_publish(struct place *place, char **ret_segment, struct error *err)
{
	struct outfile *file = &place->file;

	place->borrowed = false;
	if (!file->temporary)
		return 0;
	TRY(move_earlier(place, ret_segment, err));

	int rc = outfile_publish_new(file);

	if (rc == -EEXIST)
		return refuse_second_writer(file->path, err);
	if (rc < 0)
		return error_set(err, -rc, "cannot put %s in place", file->path);
	return sync_folder(place, err);
}

void place_let_go(struct place *place)
{
	fd_close(&place->earlier_fd);
}

/* The name must still be this file's: someone may have moved it, and made another. */
static bool still_has_name(const struct place *place)
{
	struct stat named, own;

	return lstat(place->file.path, &named) == 0 && fstat(place->file.fd, &own) == 0 &&
	       named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

int place_seal(struct place *place, bool stamp, char **ret_path, struct error *err)
{
	const char *path = place->file.path;

	if (stamp && !still_has_name(place)) {
		*ret_path = NULL;
	} else if (stamp) {
		TRY(rename_with_time(place, clock_ns(CLOCK_REALTIME), ret_path, err));
		TRY(sync_folder(place, err));
	} else if (!(*ret_path = strdup(path))) {
		return error_no_memory(err);
	}
	return close(fd_take(&place->file.fd)) < 0 ? error_set(err, errno, "cannot write %s", path)
						   : 0;
}

int place_renew(struct place *place, struct error *err)
{
	const char *path = place->file.path;

	place->file.fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, CAPTURE_MODE);
	if (place->file.fd < 0)
		return error_set(err, errno, "cannot make the next %s", path);
	fchmod(place->file.fd, CAPTURE_MODE);
	flock(place->file.fd, LOCK_EX | LOCK_NB);
	return sync_folder(place, err);
}

void place_discard_if_empty(struct place *place)
{
	if (still_has_name(place) && lseek(place->file.fd, 0, SEEK_END) == 0)
		unlink(place->file.path);
}

void place_done(struct place *place)
{
	if (place->borrowed && ftruncate(place->file.fd, 0) == 0)
		place->borrowed = false;
	outfile_done(&place->file);
	place_let_go(place);
}
