/* One line for each stack: comm;root;...;leaf WEIGHT. */
#include <inttypes.h>
#include <string.h>

#include "common/text.h"
#include "recorder/profile/tree.h"

/* The format has no quoting, so a semicolon is spelled out as control characters are. */
static void add_frame(struct buf *line, const char *name)
{
	AUTO(buf_done) struct buf printable = { 0 };

	text_add_printable(&printable, *name ? name : "[unnamed]");
	for (const char *at = buf_text(&printable); *at; at++)
		buf_add(line, *at == ';' ? "\\x3b" : at, *at == ';' ? 4 : 1);
	line->failed |= printable.failed;
}

void view_folded(const struct event_pair *pair, struct buf *out)
{
	AUTO(tree_done) struct tree tree = { 0 };
	AUTO(buf_done) struct buf line = { 0 };
	AUTO_FREE size_t *ends = calloc(STACK_DEPTH_MAX + 2, sizeof(*ends)); /* by depth */

	if (!ends || tree_make(&tree, &(struct event_pair){ pair->labels, pair->now }, true) < 0) {
		out->failed = true;
		return;
	}
	for (const struct node *node = tree.root.child; node; node = tree_next(node, true)) {
		line.size = ends[node->depth - 1];
		if (node->depth > 1)
			buf_add(&line, ";", 1);
		add_frame(&line, node->title->name);
		ends[node->depth] = line.size;
		if (node->now.self) {
			buf_add(out, line.data, line.size);
			buf_printf(out, " %" PRIu64 "\n", node->now.self);
		}
	}
	out->failed |= line.failed;
}
