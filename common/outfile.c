#include "common/outfile.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/hashmap.h"

#define LINKS_MAX 40

static int folder_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? (int)(slash + 1 - path) : 0;
}

/* The descriptor that `path` names, as /dev/fd/N and /proc/self/fd/N do, or -1. */
static int named_descriptor(const char *path)
{
	AUTO_FREE char *folder = strndup(path, (size_t)folder_length(path));
	const char *name = path + folder_length(path);
	struct stat own, status;

	if (!folder || !*name || name[strspn(name, "0123456789")] || stat(folder, &status) < 0 ||
	    stat("/proc/self/fd", &own) < 0)
		return -1;
	return status.st_dev == own.st_dev && status.st_ino == own.st_ino
		       ? (int)strtol(name, NULL, 10)
		       : -1;
}

/* Follows links in the last component, also to a target that does not exist yet. */
static int follow_links(struct outfile *out)
{
	for (int links = 0; named_descriptor(out->path) < 0; links++) {
		char target[PATH_MAX];
		ssize_t length = readlink(out->path, target, sizeof(target));
		char *next;

		if (length <= 0)
			break;
		if (links == LINKS_MAX)
			return -ELOOP;
		if (asprintf(&next, "%.*s%.*s", target[0] == '/' ? 0 : folder_length(out->path),
			     out->path, (int)length, target) < 0)
			return -ENOMEM;
		free(out->path);
		out->path = next;
	}
	return 0;
}

/* Fails where the filesystem has no O_TMPFILE, or there is no /proc to link the file through. */
static int open_unnamed(const char *path, mode_t mode)
{
	AUTO_FREE char *folder = strndup(path, (size_t)folder_length(path));
	AUTO_CLOSE int fd =
		folder ? open(*folder ? folder : ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode) : -1;

	return fd >= 0 && access(descriptor_path(fd).text, F_OK) == 0 ? fd_take(&fd) : -1;
}

static int link_unnamed(struct outfile *out, const char *name)
{
	if (linkat(AT_FDCWD, descriptor_path(out->fd).text, AT_FDCWD, name, AT_SYMLINK_FOLLOW) < 0)
		return -errno;
	out->unnamed = false;
	return 0;
}

static int open_temporary(struct outfile *out, mode_t mode)
{
	out->fd = open_unnamed(out->path, mode);
	out->unnamed = out->fd >= 0;
	for (int tries = 0; tries < 100; tries++) {
		uint64_t tag = hash_mix(clock_ns(CLOCK_REALTIME) + (uint64_t)getpid());
		AUTO_FREE char *name = NULL;

		if (asprintf(&name, "%.*s.lrec-%08x.tmp", folder_length(out->path), out->path,
			     (unsigned)tag) < 0) {
			name = NULL;
			return -ENOMEM;
		}
		if (!out->unnamed)
			out->fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		if (out->fd >= 0) {
			out->temporary = TAKE(name);
			return 0;
		}
		if (errno != EEXIST)
			break;
	}
	return -errno;
}

static int open_by_kind(struct outfile *out, const struct stat *status, mode_t mode)
{
	int descriptor = strcmp(out->path, "-") == 0 && !status ? STDOUT_FILENO
								: named_descriptor(out->path);

	if (descriptor >= 0) {
		if ((fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY)
			return -EBADF;
		out->kind = OUTFILE_DESCRIPTOR;
		out->fd = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
	} else if (status && !S_ISREG(status->st_mode)) {
		out->kind = OUTFILE_SPECIAL;
		out->fd = open(out->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	} else {
		out->kind = status ? OUTFILE_REGULAR : OUTFILE_NEW;
		/* A file that was made private stays so. */
		return open_temporary(out,
				      status ? mode & (status->st_mode | S_IRUSR | S_IWUSR) : mode);
	}
	return out->fd < 0 ? -errno : 0;
}

int outfile_open(struct outfile *out, const char *path, mode_t mode, struct error *err)
{
	bool standard = strcmp(path, "-") == 0;
	struct stat status;
	/* The kernel follows the links first, so that fs.protected_symlinks has its say. */
	bool exists = !standard && stat(path, &status) == 0;

	*out = (struct outfile)OUTFILE_INIT;
	if (!*path)
		return error_usage(err, "the name of an output file is empty");
	if (!standard && !exists && errno != ENOENT)
		return error_set(err, errno, "cannot write %s", path);
	if ((exists && S_ISDIR(status.st_mode)) || path[strlen(path) - 1] == '/') {
		int rc = error_usage(err, "cannot write %s: it is a directory", path);

		error_hint(err, "name a file inside it");
		return rc;
	}
	out->path = strdup(path);

	int rc = !out->path ? -ENOMEM : standard ? 0 : follow_links(out);

	if (rc == 0)
		rc = open_by_kind(out, exists ? &status : NULL, mode);
	if (rc < 0) {
		rc = error_set(err, -rc, "cannot write %s", path);
		if (rc == -ENOENT)
			error_hint(err, "make its directory first");
		else if (rc == -EACCES || rc == -EROFS)
			error_hint(err, "name a file in a directory that you may write to");
		outfile_done(out);
	}
	return rc;
}

bool outfile_is_stream(const char *path)
{
	AUTO(outfile_done) struct outfile out = { .fd = -1, .path = strdup(path) };
	struct stat status;

	if (strcmp(path, "-") == 0 ||
	    (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
		return true;
	return out.path && follow_links(&out) == 0 && named_descriptor(out.path) >= 0;
}

/* What a path names: a file, or else a name in a folder. */
struct identity {
	struct stat status;
	char name[NAME_MAX + 1];
};

static bool identify(const char *path, struct identity *ret)
{
	AUTO(outfile_done) struct outfile out = { .fd = -1, .path = strdup(path) };

	ret->name[0] = '\0';
	if (strcmp(path, "-") == 0)
		return fstat(STDOUT_FILENO, &ret->status) == 0;
	if (stat(path, &ret->status) == 0)
		return true;
	if (!out.path || follow_links(&out) < 0)
		return false;
	snprintf(ret->name, sizeof(ret->name), "%s", out.path + folder_length(out.path));
	out.path[folder_length(out.path)] = '\0';
	return stat(*out.path ? out.path : ".", &ret->status) == 0;
}

bool outfile_is_same(const char *a, const char *b)
{
	struct identity first, second;

	return identify(a, &first) && identify(b, &second) && !S_ISCHR(first.status.st_mode) &&
	       first.status.st_dev == second.status.st_dev &&
	       first.status.st_ino == second.status.st_ino && strcmp(first.name, second.name) == 0;
}

int outfile_check(const char *path, struct error *err)
{
	AUTO(outfile_done) struct outfile out = OUTFILE_INIT;

	return outfile_is_stream(path) ? 0 : outfile_open(&out, path, 0600, err);
}

int outfile_rename_new(const char *from, const char *to)
{
	struct stat status;

	if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
		return 0;
	if (errno != EINVAL && errno != ENOSYS)
		return -errno;
	if (lstat(to, &status) == 0)
		return -EEXIST;
	return rename(from, to) < 0 ? -errno : 0;
}

int outfile_publish_new(struct outfile *out)
{
	TRY(out->unnamed ? link_unnamed(out, out->path)
			 : outfile_rename_new(out->temporary, out->path));
	free(TAKE(out->temporary));
	return 0;
}

/* A link cannot replace a file, so the new one has its temporary name for an instant. */
static int replace(struct outfile *out)
{
	if (out->unnamed)
		TRY(link_unnamed(out, out->temporary));
	if (rename(out->temporary, out->path) < 0)
		return -errno;
	free(TAKE(out->temporary));
	return 0;
}

int outfile_publish(struct outfile *out, struct error *err)
{
	struct stat status;

	if (!out->temporary)
		return 0;

	bool exists = lstat(out->path, &status) == 0;

	if (exists && !S_ISREG(status.st_mode))
		return error_plain(err, EEXIST,
				   "will not replace %s: it is no longer a regular file",
				   out->path);

	int rc = !exists && out->unnamed ? outfile_publish_new(out) : -EEXIST;

	if (rc == -EEXIST)
		rc = replace(out);
	return rc < 0 ? error_set(err, -rc, "cannot put %s in place", out->path) : 0;
}

int outfile_commit(struct outfile *out, struct error *err)
{
	/* An unnamed file would be gone once closed, and closing a copy reports the same errors. */
	int fd = out->unnamed ? fcntl(out->fd, F_DUPFD_CLOEXEC, 3) : fd_take(&out->fd);

	if (fd < 0 || close(fd) < 0)
		return error_set(err, errno, "cannot write %s", out->path);
	TRY(outfile_publish(out, err));
	fd_close(&out->fd);
	return 0;
}

int outfile_finish(struct outfile *out, const void *data, size_t size, struct error *err)
{
	int rc = file_write(out->fd, data, size);

	if (rc < 0)
		return error_set(err, -rc, "cannot write %s", out->path);
	return outfile_commit(out, err);
}

void outfile_done(struct outfile *out)
{
	fd_close(&out->fd);
	if (out->temporary && !out->unnamed)
		unlink(out->temporary);
	free(TAKE(out->temporary));
	free(TAKE(out->path));
}

int outfile_replace(const char *path, mode_t mode, const void *data, size_t size, struct error *err)
{
	AUTO(outfile_done) struct outfile out = OUTFILE_INIT;

	TRY(outfile_open(&out, path, mode, err));
	return outfile_finish(&out, data, size, err);
}
