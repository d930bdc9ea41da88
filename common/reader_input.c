#include "common/reader_input.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"

static int suggest_repair(const struct input *input, struct error *err)
{
	AUTO(buf_done) struct buf word = { 0 };
	const char *name = input->capture->name;

	if (input->salvage || !input->capture->schema.count)
		return -EBADMSG;
	text_add_shell_word(&word, strcmp(name, STANDARD_INPUT) == 0 ? "-" : name);
	error_hint(err, "recover its whole records with: lrec repair %s -o OUT", buf_text(&word));
	return -EBADMSG;
}

int input_cut(const struct input *input, uint64_t offset, const char *what, struct error *err)
{
	error_fill(err, EBADMSG, false,
		   "%s is cut short: it ends at offset %" PRIu64
		   ", without all of the %s at offset %" PRIu64,
		   input->capture->name, input->capture->size, what, offset);
	return suggest_repair(input, err);
}

int input_damaged(const struct input *input, uint64_t offset, struct error *err, const char *format,
		  ...)
{
	char detail[256];
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	error_fill(err, EBADMSG, false, "%s is damaged at offset %" PRIu64 ": %s",
		   input->capture->name, offset, detail);
	return suggest_repair(input, err);
}

int input_attach(struct input *input, int fd, struct error *err)
{
	struct capture *capture = input->capture;
	struct stat status;

	input->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	if (input->fd < 0 || fstat(input->fd, &status) < 0)
		return error_set(err, errno, "cannot read %s", capture->name);
	if (S_ISDIR(status.st_mode)) {
		int rc = error_plain(err, EISDIR,
				     "%s is a directory, and directory captures are not supported",
				     capture->name);

		error_hint(err, "name a file; perf record writes one unless it is given --threads "
				"or --kcore");
		return rc;
	}
	if (isatty(input->fd))
		return error_usage(err, "%s is a terminal, not a capture", capture->name);
	capture->seekable = S_ISREG(status.st_mode) && lseek(input->fd, 0, SEEK_CUR) == 0;
	capture->size = capture->seekable ? (uint64_t)status.st_size : 0;
	input->limit = capture->seekable ? capture->size : UINT64_MAX;
	input->raw.data = malloc(WINDOW_SIZE);
	return input->raw.data ? 0 : error_no_memory(err);
}

void input_done(struct input *input)
{
	fd_close(&input->fd);
	free(input->raw.data);
	buf_done(&input->appendix_pieces);
}

void input_seek(struct input *input, struct file_section stretch)
{
	input->raw.at = input->raw.end = 0;
	input->offset = stretch.offset;
	input->limit = stretch.offset + stretch.size;
}

static ssize_t read_some(struct input *input, void *data, size_t size, uint64_t offset)
{
	for (;;) {
		ssize_t got = input->capture->seekable ? pread(input->fd, data, size, (off_t)offset)
						       : read(input->fd, data, size);

		if (got >= 0 || (errno != EINTR && errno != EAGAIN))
			return got;
		poll(&(struct pollfd){ input->fd, POLLIN }, 1, -1);
	}
}

int input_fill(struct input *input, size_t size, struct error *err)
{
	struct window *raw = &input->raw;

	while (window_left(raw) < size && input->offset + window_left(raw) < input->limit) {
		uint64_t offset = input->offset + window_left(raw);

		if (raw->at)
			window_rewind(raw);

		size_t room =
			MIN(WINDOW_SIZE - raw->end, input->small_reads ? 4 * KIB : WINDOW_SIZE);
		ssize_t got = read_some(input, raw->data + raw->end,
					MIN(room, input->limit - offset), offset);

		if (got < 0)
			return error_set(err, errno, "cannot read %s at offset %" PRIu64,
					 input->capture->name, offset);
		raw->end += (size_t)got;
		if (!got || !input->capture->seekable)
			input->capture->size = offset + (uint64_t)got;
		if (!got && input->capture->seekable)
			return input_cut(input, input->offset, "data", err);
		if (!got)
			input->limit = offset;
	}
	return 0;
}

int input_take(struct input *input, uint64_t size, struct buf *out, const char *what,
	       struct error *err)
{
	uint64_t start = input->offset;

	/* Piece by piece, so that a size that lies allocates nothing. */
	while (size) {
		TRY(input_fill(input, 1, err));

		size_t piece = MIN(size, window_left(&input->raw));

		if (!piece)
			return input_cut(input, start, what, err);
		if (out)
			buf_add(out, window_next(&input->raw), piece);
		input_consume(input, piece);
		size -= piece;
	}
	return out && out->failed ? error_no_memory(err) : 0;
}

int input_spool(struct input *input, struct error *err)
{
	const char *variable = getenv("TMPDIR");
	const char *folder = variable && *variable ? variable : "/tmp";
	AUTO_CLOSE int fd = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
	uint64_t start = input->offset;
	int rc = fd < 0 || lseek(fd, (off_t)start, SEEK_SET) < 0 ? -errno : 0;

	TRY(input_fill(input, 1, err));
	while (rc == 0 && window_left(&input->raw)) {
		rc = file_write(fd, window_next(&input->raw), window_left(&input->raw));
		input_consume(input, window_left(&input->raw));
		TRY(input_fill(input, 1, err));
	}
	if (rc < 0) {
		rc = error_set(err, -rc, "cannot keep a copy of %s in %s", input->capture->name,
			       folder);
		error_hint(err, "name the file instead of piping it, or set TMPDIR");
		return rc;
	}
	fd_close(&input->fd);
	input->fd = fd_take(&fd);
	input->capture->seekable = true;
	input_seek(input, (struct file_section){ start, input->capture->size - start });
	return 0;
}

bool input_holds(const struct input *input, struct file_section section)
{
	uint64_t size = input->capture->size;

	return section.offset <= size && section.size <= size - section.offset;
}

int input_section(struct input *input, struct file_section section, struct buf *out,
		  const char *what, struct error *err)
{
	buf_clear(out);
	if (!section.size)
		return 0;
	if (!input_holds(input, section))
		return input_cut(input, section.offset, what, err);
	if (!buf_extend(out, section.size))
		return error_no_memory(err);

	int rc = file_read_at(input->fd, out->data, out->size, section.offset);

	return rc < 0 ? error_set(err, -rc, "cannot read %s at offset %" PRIu64,
				  input->capture->name, section.offset)
		      : 0;
}

static bool is_text(const struct window *window)
{
	for (const uint8_t *at = window_next(window); at < window->data + window->end; at++)
		if (*at < ' ' && !(*at && strchr("\t\n\r\033", *at)))
			return false;
	return window_left(window) > 1; /* a record's second byte is 0 */
}

/* With 2>&1, a recorder's closing message follows its last record. Returns 1 if that is all that is
 * left, and consumes it. */
static int skip_closing_text(struct input *input, struct error *err)
{
	size_t seen = 0;

	while (input->capture->pipe && is_text(&input->raw) && seen < WINDOW_SIZE) {
		if (window_left(&input->raw) == seen) {
			input->capture->text_bytes = seen;
			input_consume(input, seen);
			return 1;
		}
		seen = window_left(&input->raw);
		TRY(input_fill(input, MIN(seen + 1, WINDOW_SIZE), err));
	}
	return 0;
}

static int record_overruns(struct input *input, struct error *err)
{
	if (!input->capture->pipe)
		return input_damaged(input, input->offset, err,
				     "a record runs past the end of the data");
	if (!input->ends_at_cut)
		return input_cut(input, input->offset, "record", err);
	input->capture->cut_bytes = window_left(&input->raw);
	input_consume(input, window_left(&input->raw));
	return 0;
}

int input_load_record(struct input *input, struct error *err)
{
	struct perf_event_header header;

	TRY(input_fill(input, sizeof(header), err));

	int rc = skip_closing_text(input, err);

	if (rc)
		return MIN(rc, 0);
	if (window_left(&input->raw) < sizeof(header))
		return window_left(&input->raw) ? record_overruns(input, err) : 0;
	header = window_header(&input->raw);
	if (!record_header_is_sane(header))
		return input_damaged(input, input->offset, err,
				     "no record has the type %" PRIu32 " and the size %u",
				     header.type, header.size);
	TRY(input_fill(input, header.size, err));
	/* The whole blocks of a cut compressed record still decode. */
	if (window_left(&input->raw) < header.size &&
	    !(input->salvage && record_type_is_compressed(header.type)))
		return record_overruns(input, err);
	return 1;
}
