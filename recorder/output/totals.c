/* recorder/output/totals.c: what the files hold, over all segments. */
#include "recorder/output/output_private.h"

void totals_add_segment(struct output_totals *totals, const struct segment *segment)
{
	if (!segment)
		return;
	tally_merge(&totals->tally, writer_tally(segment->writer));
	totals->bytes += writer_size(segment->writer);
	totals->samples_not_written += writer_samples_left_out(segment->writer);
}

int output_totals(const struct output *output, struct output_totals *ret)
{
	struct output_totals totals = output->sealed;

	TRY(tally_init(&totals.tally, output->sealed.tally.event_count));
	tally_merge(&totals.tally, &output->sealed.tally);
	totals_add_segment(&totals, output->closing);
	totals_add_segment(&totals, output->current);
	totals.last_path =
		output->last_path && !output->current ? output->last_path : output->options->path;
	*ret = totals;
	return 0;
}
