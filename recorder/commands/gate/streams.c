#include "recorder/commands/gate/streams.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/notice.h"

#define INPUT_MOST GIB
#define PATIENCE_MS 1000
#define LOG_QUOTED 800

/* A container may have no folder that it can write to. */
static int open_scratch(struct error *err)
{
	int fd = open(getenv("TMPDIR") ?: "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0)
		fd = memfd_create("lrec-gate", MFD_CLOEXEC);
	return fd < 0 ? error_set(err, errno, "cannot make a temporary file") : fd;
}

static int refuse_input(const char *why, struct error *err)
{
	int rc = error_plain(err, EFBIG, "cannot keep standard input for every run: %s", why);

	error_hint(err, "redirect it from a file, or from /dev/null if the command needs none");
	return rc;
}

static int copy_input(int to, uint64_t timeout, struct error *err)
{
	struct pollfd input = { STDIN_FILENO, POLLIN };
	uint64_t start = clock_ns(CLOCK_MONOTONIC), total = 0;
	char piece[16 * KIB];

	for (bool told = false;;) {
		if (timeout && clock_ns(CLOCK_MONOTONIC) - start > timeout)
			return refuse_input("it did not end within --timeout", err);
		if (poll(&input, 1, PATIENCE_MS) == 0) {
			if (!told)
				notice("waiting for the end of standard input, which every run "
				       "gets; "
				       "add </dev/null if the command needs none");
			told = true;
			continue;
		}

		ssize_t got = read(STDIN_FILENO, piece, sizeof(piece));

		if (got < 0 && (errno == EINTR || errno == EAGAIN))
			continue;
		if (got <= 0)
			return got < 0 ? error_set(err, errno, "cannot read standard input") : 0;
		total += (uint64_t)got;
		if (total > INPUT_MOST)
			return refuse_input("it is a pipe with more than 1 GiB", err);

		int rc = file_write(to, piece, (size_t)got);

		if (rc < 0)
			return refuse_input(strerror(-rc), err);
	}
}

static int open_input(struct streams *streams, uint64_t timeout, struct error *err)
{
	struct stat status;

	if (fstat(STDIN_FILENO, &status) < 0)
		return error_set(err, errno, "cannot examine standard input");
	if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) {
		streams->input = open_scratch(err);
		TRY(streams->input);
		return copy_input(streams->input, timeout, err);
	}

	/* What is typed cannot be replayed, and a directory stands for a closed descriptor. */
	bool usable = !S_ISDIR(status.st_mode) && !isatty(STDIN_FILENO);

	streams->input = fcntl(usable ? STDIN_FILENO : streams->null, F_DUPFD_CLOEXEC, 0);
	if (streams->input < 0)
		return error_set(err, errno, "cannot keep standard input");
	streams->start = lseek(streams->input, 0, SEEK_CUR);
	return 0;
}

int streams_open(struct streams *streams, bool show_output, uint64_t timeout, struct error *err)
{
	streams->null = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (streams->null < 0)
		return error_set(err, errno, "cannot open /dev/null");
	if (!show_output) {
		streams->log = open_scratch(err);
		TRY(streams->log);
	}
	return open_input(streams, timeout, err);
}

void streams_done(struct streams *streams)
{
	fd_close(&streams->input);
	fd_close(&streams->null);
	fd_close(&streams->log);
}

int streams_rewind(const struct streams *streams, struct error *err)
{
	if (streams->start >= 0 && lseek(streams->input, streams->start, SEEK_SET) < 0)
		return error_set(err, errno, "cannot rewind standard input");
	if (streams->log >= 0 &&
	    (ftruncate(streams->log, 0) < 0 || lseek(streams->log, 0, SEEK_SET) < 0))
		return error_set(err, errno, "cannot empty a temporary file");
	return 0;
}

void streams_install(const struct streams *streams, bool with_input)
{
	dup2(with_input ? streams->input : streams->null, STDIN_FILENO);
	dup2(streams->log >= 0 ? streams->null : STDERR_FILENO, STDOUT_FILENO);
	if (streams->log >= 0)
		dup2(streams->log, STDERR_FILENO);
}

void streams_quote_log(const struct streams *streams, struct error *err)
{
	char tail[LOG_QUOTED + 1] = "";

	if (streams->log < 0)
		return;

	off_t size = lseek(streams->log, 0, SEEK_END);
	off_t from = MAX(size - LOG_QUOTED, 0);

	if (size <= 0 || file_read_at(streams->log, tail, (size_t)(size - from), (uint64_t)from)) {
		error_hint(err, "--show-output shows what it prints");
		return;
	}

	const char *line_end = from ? strchr(tail, '\n') : NULL;

	error_hint(err, "its standard error ends:\n%s",
		   line_end && line_end[1] ? line_end + 1 : tail);
}
