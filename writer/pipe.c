/* writer/pipe.c: how a pipe begins, and when it is flushed. */
#include "writer/layout.h"
#include "writer/writer_private.h"

int pipe_start(struct writer *writer, struct error *err)
{
	size_t id_limit = layout_pipe_id_limit(writer->schema);

	for (size_t i = 0; i < writer->schema->count; i++) {
		const struct schema_event *event = writer->schema->events[i];

		if (event->id_count <= id_limit)
			continue;

		int rc = error_plain(err, E2BIG,
				     "%s is open %zu times, and the pipe format holds %zu",
				     event->name, event->id_count, id_limit);

		error_hint(err, "write to a file");
		return rc;
	}
	writer->features_left_out =
		layout_pipe_start(&writer->pipe_bytes, writer->schema, &writer->features);
	writer->pipe_size = writer->pipe_bytes.size;
	return 0;
}

/* Each flush wakes the loop when it is done, which drains again: unpaced, that would never rest.
 * The last records get a second marker, in silence, since only that makes a live reader show them.
 */
void pipe_end_round(struct writer *writer, uint64_t unmarked, bool may_mark)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	if (!writer_has_news(writer) ||
	    (unmarked < MARKER_DISTANCE && now - writer->flushed_ns < WRITER_PIPE_PACE))
		return;
	if (may_mark)
		writer_put_marker(writer);
	if (may_mark && !unmarked)
		writer->bytes_in_readable = writer->bytes_in;
	writer->flushed_ns = now;
	writer->bytes_in_at_flush = writer->bytes_in;
	writer_put_mark(writer, MARK_FLUSH);
}

bool writer_wants_a_round(const struct writer *writer)
{
	return writer->options.pipe && writer->bytes_in != writer->bytes_in_at_flush;
}

uint32_t writer_features_left_out(const struct writer *writer)
{
	return writer->features_left_out;
}
