/* recorder/output/salvage.c: finishing the last file after a failure, and counting what it lacks.
 */
#include <fcntl.h>

#include "common/notice.h"
#include "recorder/output/output_private.h"
#include "recorder/output/recount.h"

static uint64_t samples_in(const struct tally *tally)
{
	return tally->types[PERF_RECORD_SAMPLE].count;
}

/* Frees a segment whose records are not all in a file. `kept` counts those that are. */
static void write_off(struct output *output, struct segment *segment, const struct tally *kept)
{
	if (!segment)
		return;
	output->sealed.samples_not_written += writer_samples_left_out(segment->writer) +
					      samples_in(writer_tally(segment->writer)) -
					      (kept ? samples_in(kept) : 0);
	if (kept) {
		tally_merge(&output->sealed.tally, kept);
		output->sealed.bytes += writer_size(segment->writer);
	}
	segment_free(segment);
}

bool output_salvage(struct output *output)
{
	AUTO(tally_done) struct tally kept = { 0 };
	struct error err;

	worker_wait(output->worker, -1);
	if (output->closing || output->whole_but_misplaced)
		write_off(output, TAKE(output->current), NULL);
	if (output->whole_but_misplaced)
		return true;

	struct segment *last = output->closing ? TAKE(output->closing) : TAKE(output->current);

	if (last && output->options->pipe) {
		/* There is no telling how much of it the reader took. */
		write_off(output, last, writer_tally(last->writer));
		return false;
	}

	if (!last || !output->published || writer_salvage(last->writer) < 0) {
		write_off(output, last, NULL);
		if (last && output->published)
			place_discard_if_empty(&output->place);
		return false;
	}

	AUTO_CLOSE int fd = fcntl(output->place.file.fd, F_DUPFD_CLOEXEC, 3);

	chore_seal(output);
	worker_wait(output->worker, -1);
	/* The file is safe, and counting a large one takes long, so a signal may end it. */
	signals_allow_death(output->hooks->signals, true);
	if (recount(fd, output->options->path, &kept, &err) < 0)
		notice("%s; the figures count only what came before that", err.message);
	signals_allow_death(output->hooks->signals, false);
	write_off(output, last, &kept);
	return true;
}
