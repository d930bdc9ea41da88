/* common/outfile.h: a named output that appears only when it is complete.
 * One rule serves every output: symbolic links are followed and left as they are; a regular file
 * is replaced by a rename; a device, a FIFO, or a descriptor's name such as /dev/stdout is written
 * in place; a directory is refused. "-" is standard output. */
#pragma once
#include <sys/types.h>

#include "common/error.h"

enum outfile_kind {
	OUTFILE_NEW, /* nothing is there yet */
	OUTFILE_REGULAR,
	OUTFILE_DESCRIPTOR, /* "-", or a name for one of this process's descriptors */
	OUTFILE_SPECIAL,    /* a device or a FIFO */
};

struct outfile {
	enum outfile_kind kind;
	int fd;
	char *path;      /* with links followed */
	char *temporary; /* the file's name until it is put in place; NULL if it is written there */
	bool unnamed;    /* it does not even have that name yet, so a kill leaves nothing behind */
};

#define OUTFILE_INIT     \
	{                \
		.fd = -1 \
	}

/* Whether `path` would be written in place, front to back. */
bool outfile_is_stream(const char *path);

/* Whether writing one would spoil the other, whether or not they exist yet. */
bool outfile_is_same(const char *a, const char *b);

/* Fails as outfile_open() would, for a file that is written much later. It leaves nothing behind,
 * and does not open a stream. */
int outfile_check(const char *path, struct error *err);

/* Opens the output and changes nothing at `path`. A new file gets `mode`, less the umask and
 * less what the file that it replaces denied to others.
 * A FIFO waits for its reader. A directory is a usage error. */
int outfile_open(struct outfile *out, const char *path, mode_t mode, struct error *err);

/* Puts the file in its place. The descriptor stays open. */
int outfile_publish(struct outfile *out, struct error *err);

/* The same, but it replaces nothing. Returns 0 or -errno, which is -EEXIST if the name is taken. */
int outfile_publish_new(struct outfile *out);

/* Closes the file, which can report a late write error, and puts it in its place. */
int outfile_commit(struct outfile *out, struct error *err);

/* Writes `data` and commits. */
int outfile_finish(struct outfile *out, const void *data, size_t size, struct error *err);

/* Frees, and removes a file that was never put in its place. */
void outfile_done(struct outfile *out);

/* Renames, unless `to` exists. Returns 0 or -errno. */
int outfile_rename_new(const char *from, const char *to);

/* Opens, writes and commits in one call. */
int outfile_replace(const char *path, mode_t mode, const void *data, size_t size,
		    struct error *err);
