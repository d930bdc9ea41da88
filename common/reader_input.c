/* The reader's source of bytes: a file or a stream, seen through a window. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/reader_private.h"
#include "common/text.h"

static int suggest_repair(const struct reader *reader, struct error *err)
{
	AUTO(buf_done) struct buf word = { 0 };
	const char *name = reader->capture.name;

	if (reader->salvage || !reader->capture.schema.count)
		return -EBADMSG;
	text_add_shell_word(&word, strcmp(name, STANDARD_INPUT) == 0 ? "-" : name);
	error_hint(err, "recover its whole records with: lrec repair %s -o OUT", buf_text(&word));
	return -EBADMSG;
}

int input_cut(const struct reader *reader, uint64_t offset, const char *what, struct error *err)
{
	error_fill(err, EBADMSG, false,
		   "%s is cut short: it ends at offset %" PRIu64
		   ", without all of the %s at offset %" PRIu64,
		   reader->capture.name, reader->capture.size, what, offset);
	return suggest_repair(reader, err);
}

int input_damaged(const struct reader *reader, uint64_t offset, struct error *err,
		  const char *format, ...)
{
	char detail[256];
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	error_fill(err, EBADMSG, false, "%s is damaged at offset %" PRIu64 ": %s",
		   reader->capture.name, offset, detail);
	return suggest_repair(reader, err);
}

int input_attach(struct reader *reader, struct error *err)
{
	struct capture *capture = &reader->capture;
	struct stat status;

	if (fstat(reader->fd, &status) < 0)
		return error_set(err, errno, "cannot read %s", capture->name);
	if (S_ISDIR(status.st_mode)) {
		int rc = error_plain(err, EISDIR,
				     "%s is a directory, and directory captures are not supported",
				     capture->name);

		error_hint(err, "name a file; perf record writes one unless it is given --threads "
				"or --kcore");
		return rc;
	}
	if (isatty(reader->fd))
		return error_usage(err, "%s is a terminal, not a capture", capture->name);
	capture->seekable = S_ISREG(status.st_mode) && lseek(reader->fd, 0, SEEK_CUR) == 0;
	capture->size = capture->seekable ? (uint64_t)status.st_size : 0;
	reader->limit = capture->seekable ? capture->size : UINT64_MAX;
	reader->raw.data = malloc(WINDOW_SIZE);
	reader->bounce = malloc(WINDOW_SIZE);
	return reader->raw.data && reader->bounce ? 0 : error_no_memory(err);
}

static ssize_t read_some(struct reader *reader, void *data, size_t size, uint64_t offset)
{
	for (;;) {
		ssize_t got = reader->capture.seekable
				      ? pread(reader->fd, data, size, (off_t)offset)
				      : read(reader->fd, data, size);

		if (got >= 0 || (errno != EINTR && errno != EAGAIN))
			return got;
		poll(&(struct pollfd){ reader->fd, POLLIN }, 1, -1);
	}
}

int input_fill(struct reader *reader, size_t size, struct error *err)
{
	struct window *raw = &reader->raw;

	while (window_left(raw) < size && reader->offset + window_left(raw) < reader->limit) {
		uint64_t offset = reader->offset + window_left(raw);

		if (raw->at)
			window_rewind(raw);

		ssize_t got =
			read_some(reader, raw->data + raw->end,
				  MIN(WINDOW_SIZE - raw->end, reader->limit - offset), offset);

		if (got < 0)
			return error_set(err, errno, "cannot read %s at offset %" PRIu64,
					 reader->capture.name, offset);
		raw->end += (size_t)got;
		if (!got || !reader->capture.seekable)
			reader->capture.size = offset + (uint64_t)got;
		if (!got && reader->capture.seekable)
			return input_cut(reader, reader->offset, "data", err);
		if (!got)
			reader->limit = offset;
	}
	return 0;
}

int input_take(struct reader *reader, uint64_t size, struct buf *out, const char *what,
	       struct error *err)
{
	uint64_t start = reader->offset;

	/* Piece by piece, so that a size that lies allocates nothing. */
	while (size) {
		TRY(input_fill(reader, 1, err));

		size_t piece = MIN(size, window_left(&reader->raw));

		if (!piece)
			return input_cut(reader, start, what, err);
		if (out)
			buf_add(out, window_next(&reader->raw), piece);
		input_consume(reader, piece);
		size -= piece;
	}
	return out && out->failed ? error_no_memory(err) : 0;
}

int input_spool(struct reader *reader, struct error *err)
{
	const char *variable = getenv("TMPDIR");
	const char *folder = variable && *variable ? variable : "/tmp";
	AUTO_CLOSE int fd = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
	int rc = fd < 0 ? -errno : 0;

	while (rc == 0 && window_left(&reader->raw)) {
		rc = file_write(fd, window_next(&reader->raw), window_left(&reader->raw));
		input_consume(reader, window_left(&reader->raw));
		TRY(input_fill(reader, 1, err));
	}
	if (rc < 0) {
		rc = error_set(err, -rc, "cannot keep a copy of %s in %s", reader->capture.name,
			       folder);
		error_hint(err, "name the file instead of piping it, or set TMPDIR");
		return rc;
	}
	fd_close(&reader->fd);
	reader->fd = fd_take(&fd);
	reader->capture.seekable = true;
	reader_seek(reader, (struct file_section){ 0, reader->capture.size });
	return 0;
}

bool input_holds(const struct reader *reader, struct file_section section)
{
	uint64_t size = reader->capture.size;

	return section.offset <= size && section.size <= size - section.offset;
}

int input_section(struct reader *reader, struct file_section section, struct buf *out,
		  const char *what, struct error *err)
{
	buf_clear(out);
	if (!section.size)
		return 0;
	if (!input_holds(reader, section))
		return input_cut(reader, section.offset, what, err);
	if (!buf_extend(out, section.size))
		return error_no_memory(err);

	int rc = file_read_at(reader->fd, out->data, out->size, section.offset);

	return rc < 0 ? error_set(err, -rc, "cannot read %s at offset %" PRIu64,
				  reader->capture.name, section.offset)
		      : 0;
}
