/* One line for each stack: comm;root;...;leaf WEIGHT. */
#include <inttypes.h>
#include <string.h>

#include "common/text.h"
#include "recorder/profile/paths.h"

/* The format has no quoting, so a semicolon is spelled out as control characters are. */
static void add_frame(struct buf *line, const char *name)
{
	AUTO(buf_done) struct buf printable = { 0 };

	text_add_printable(&printable, *name ? name : "[unnamed]");
	for (const char *at = buf_text(&printable); *at; at++)
		buf_add(line, *at == ';' ? "\\x3b" : at, *at == ';' ? 4 : 1);
	line->failed |= printable.failed;
}

/* Each title is escaped once. `ends` is by rank, plus 1. */
static void spell_titles(const struct paths *paths, struct buf *names, size_t *ends)
{
	for (size_t rank = 0; rank < paths->title_count; rank++) {
		add_frame(names, paths->titles[rank]->name);
		buf_add(names, ";", 1);
		ends[rank + 1] = names->size;
	}
}

void view_folded(const struct event_pair *pair, struct stream *out)
{
	AUTO(paths_done) struct paths paths = { 0 };
	AUTO(buf_done) struct buf names = { 0 };
	int rc = paths_make(&paths, &(struct event_pair){ pair->labels, pair->now },
			    (struct path_shape){ .with_comm = true, .with_state = true });
	AUTO_FREE size_t *ends = rc < 0 ? NULL : calloc(paths.title_count + 1, sizeof(*ends));
	uint64_t weight = 0;

	if (ends)
		spell_titles(&paths, &names, ends);
	out->text.failed |= !ends || names.failed;
	for (size_t i = 0; ends && i < paths.count && stream_drain(out); i++) {
		const struct path *path = &paths.items[i];
		uint32_t length = path_length(&paths, path);

		weight += path->stack->weight;
		if (!weight ||
		    (i + 1 < paths.count && path[1].shared == path_length(&paths, path + 1)))
			continue;
		for (uint32_t step = 0; step < length; step++) {
			const size_t *start = &ends[path_rank(&paths, path, step)];

			buf_add(&out->text, names.data + *start,
				start[1] - *start - (step + 1 == length));
		}
		buf_printf(&out->text, " %" PRIu64 "\n", weight);
		weight = 0;
	}
}
