/* writer/limit.c: keeping the output under a maximum size, with room to finish it. */
#include <sys/resource.h>

#include "common/units.h"
#include "writer/writer_private.h"

#define SLACK_MOST (128 * KIB)

bool limit_surely_fits(const struct writer *writer, uint64_t size, uint64_t slack)
{
	if (writer->compressor)
		size = encoder_bound(size + compressor_backlog(writer->compressor));
	return writer_size(writer) + size + writer->ending_size + slack <= writer->limit;
}

/* Close to the limit, this waits for the compressor, since only that tells how much is left. */
static bool fits(struct writer *writer, uint64_t size, uint64_t slack)
{
	if (!limit_surely_fits(writer, size, slack) && writer->compressor &&
	    compressor_backlog(writer->compressor)) {
		writer_put_mark(writer, MARK_NONE);
		compressor_wait(writer->compressor);
	}
	return limit_surely_fits(writer, size, slack);
}

/* Samples stop short of the limit. Half of the slack is for the sideband that may still follow
 * them, and half for the build ids. */
void limit_put_what_fits(struct writer *writer, const void *data, size_t size)
{
	uint64_t slack = MIN(writer->limit / 16, SLACK_MOST);

	if (writer->limit == UINT64_MAX ||
	    (!writer->fullness && limit_surely_fits(writer, size, slack))) {
		writer_put(writer, data, size);
		return;
	}
	record_for_each(record, data, size) {
		bool sample = record->type == PERF_RECORD_SAMPLE;

		if (!(sample ? writer->fullness : writer->closed) &&
		    fits(writer, record->size, sample ? slack : slack / 2)) {
			writer_put(writer, record, record->size);
			continue;
		}
		writer->fullness = writer->at_limit;
		writer->closed |= !sample;
		writer->samples_left_out += sample;
	}
}

int limit_choose(struct writer *writer, struct error *err)
{
	uint64_t least = writer_size(writer) + writer->ending_size + 4 * KIB;
	struct rlimit allowed;

	if (writer->options.max_size) {
		writer->limit = writer->options.max_size;
		writer->at_limit = WRITER_AT_MAX_SIZE;
	}
	/* Known up front, since the kernel would cut a direct write to an unaligned length. */
	if (!writer->options.pipe && !writer->options.patient &&
	    getrlimit(RLIMIT_FSIZE, &allowed) == 0 && allowed.rlim_cur < writer->limit) {
		writer->limit = allowed.rlim_cur;
		writer->at_limit = WRITER_AT_FILE_LIMIT;
	}
	writer->file.limit = writer->limit;
	if (writer->limit >= least)
		return 0;

	int rc = error_plain(err, EFBIG, "%s of %s leaves no room for samples",
			     writer->at_limit == WRITER_AT_MAX_SIZE
				     ? "a maximum size"
				     : "the file size limit (ulimit -f)",
			     format_size(writer->limit).text);

	error_hint(err, "allow at least %s", format_size(align_up(least, KIB)).text);
	return rc;
}

enum writer_fullness writer_fullness(const struct writer *writer)
{
	return writer->fullness;
}

uint64_t writer_samples_left_out(const struct writer *writer)
{
	return writer->samples_left_out;
}
