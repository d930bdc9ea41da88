/* The flame graph: a finished picture, which flame_script.c only moves about. */
#include <math.h>
#include <string.h>

#include "common/xml.h"
#include "recorder/profile/fit.h"
#include "recorder/profile/tree.h"

/* In pixels. The script knows the first three. */
#define MARGIN 10
#define SPAN 1180
#define LETTER 7.25 /* of a 12 px monospace font */
#define ROW 18
#define ABOVE 62
#define BELOW 32

#define NARROWEST 1e-4 /* of the whole */

struct picture {
	const struct event_pair *pair;
	struct tree tree;
	uint32_t depth;
	size_t omitted;
	double largest_change;
	struct buf *out;
};

static double share_of(const struct picture *picture, uint64_t weight)
{
	return percent_of((double)weight, picture->tree.root.now.total) / 100;
}

static bool is_drawn(const struct picture *picture, const struct node *node)
{
	return share_of(picture, node->now.total) >= NARROWEST;
}

static double self_change(const struct picture *picture, const struct node *node)
{
	return pair_change(picture->pair, node->base.self, node->now.self);
}

static void survey(struct picture *picture)
{
	for (const struct node *node = &picture->tree.root; node; node = tree_next(node, true)) {
		if (is_drawn(picture, node))
			picture->depth = MAX(picture->depth, node->depth);
		else
			picture->omitted += node->now.total > 0;
		picture->largest_change =
			fmax(picture->largest_change, fabs(self_change(picture, node)));
	}
}

/* Every fill is light enough for black text. A name keeps its shade from one graph to the next. */
static void add_fill(const struct picture *picture, const struct node *node, const char *name)
{
	unsigned shade = (unsigned)(hash_bytes(name, strlen(name)) % 50);
	unsigned red = 245, green = 160 + shade, blue = 70 + shade;

	if (picture->pair->base) {
		double change = self_change(picture, node);
		unsigned depth =
			change ? (unsigned)(125 * fabs(change) / picture->largest_change) : 0;

		red = change > 0 ? 225 + depth / 5 : 225 - depth;
		green = change > 0 ? 225 - depth : 225 - depth / 2;
		blue = change > 0 ? 225 - depth : 225 + depth / 5;
	} else if (node->depth <= 1 || node->unknown) {
		red = green = blue = node->unknown ? 195 : 220;
	} else if (node->kernel) {
		red = 115 + shade, green = 185 + shade / 2, blue = 205;
	}
	buf_printf(picture->out, "#%02x%02x%02x", red, green, blue);
}

static void add_figures(const struct picture *picture, const char *word, uint64_t base,
			uint64_t now)
{
	const struct event_pair *pair = picture->pair;
	bool in_ns = pair->now->in_ns;

	buf_printf(picture->out, "%s %s (%.2f%%", word,
		   format_weight(in_ns, (double)now, false).text, 100 * share_of(picture, now));
	if (pair->base)
		buf_printf(picture->out, "; %s",
			   format_weight(in_ns, pair_change(pair, base, now), true).text);
	buf_printf(picture->out, ")");
}

static void add_caption(struct buf *out, const char *name, double width)
{
	AUTO(buf_done) struct buf text = { 0 };
	double room = floor((width - 6) / LETTER);

	if (room < 3)
		return;
	add_fitted(&text, name, (size_t)room);
	xml_add_text(out, buf_text(&text));
	out->failed |= text.failed;
}

static void add_node(const struct picture *picture, const struct node *node, uint64_t left)
{
	const char *name = node->title ? node->title->name : "all";
	double start = share_of(picture, left), share = share_of(picture, node->now.total);
	unsigned y = ABOVE + (picture->depth - node->depth) * ROW;
	struct buf *out = picture->out;

	buf_printf(out, "<g data-at=\"%u %.9f %.9f\"><title>", node->depth, start, share);
	xml_add_text(out, name);
	add_figures(picture, "\nTotal", node->base.total, node->now.total);
	add_figures(picture, ", Self", node->base.self, node->now.self);
	buf_printf(out, "</title><rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" fill=\"",
		   MARGIN + SPAN * start, y, SPAN * share, ROW - 1);
	add_fill(picture, node, name);
	buf_printf(out, "\"/><text x=\"%.2f\" y=\"%u\">", MARGIN + SPAN * start + 3, y + 13);
	add_caption(out, name, SPAN * share);
	buf_printf(out, "</text></g>\n");
}

static void add_nodes(const struct picture *picture)
{
	/* By depth: where the next frame starts. */
	AUTO_FREE uint64_t *lefts = calloc(picture->depth + 2, sizeof(*lefts));

	picture->out->failed |= !lefts;
	for (const struct node *node = &picture->tree.root; lefts && node;
	     node = tree_next(node, is_drawn(picture, node))) {
		if (is_drawn(picture, node)) {
			add_node(picture, node, lefts[node->depth]);
			lefts[node->depth + 1] = lefts[node->depth];
		}
		lefts[node->depth] += node->now.total;
	}
}

static void add_head(const struct picture *picture, unsigned height)
{
	const struct event_pair *pair = picture->pair;
	const struct profile_event *event = pair->now;
	struct buf *out = picture->out;

	buf_printf(out,
		   "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		   "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" "
		   "viewBox=\"0 0 %d %u\" font-family=\"DejaVu Sans Mono, Menlo, monospace\" "
		   "font-size=\"12\">\n"
		   "<style>#frames text{pointer-events:none;white-space:pre}"
		   "#frames rect{stroke:#fff;stroke-width:.3}#frames g:hover rect{stroke:#000;"
		   "stroke-width:1}.found rect{fill:#e58cf0}.outer{opacity:.55}.away{display:none}"
		   "</style>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
		   "<text x=\"%d\" y=\"24\" font-size=\"16\" font-weight=\"bold\">",
		   SPAN + 2 * MARGIN, height, SPAN + 2 * MARGIN, height, MARGIN);
	xml_add_text(out, event->name);
	buf_printf(out, ": %s in %s %ss",
		   format_weight(event->in_ns, (double)event->weight, false).text,
		   format_count(event->samples).text, pair->sample_word ?: "sample");
	if (pair->base)
		buf_printf(out, ", against %s",
			   format_weight(event->in_ns, (double)pair->base->weight, false).text);
	buf_printf(out,
		   "</text>\n<text x=\"%d\" y=\"46\" fill=\"#555\">Width is Total; callees are on "
		   "top. %s",
		   MARGIN,
		   pair->base
			   ? "Red grew in Self, blue shrank. Stacks that are gone have no width."
			   : "Orange is user code, blue the kernel, grey a task or unknown code.");
	if (picture->omitted)
		buf_printf(out, " %s frames under %g%% are left out.",
			   format_count(picture->omitted).text, 100 * NARROWEST);
	buf_printf(out, "</text>\n");
}

void view_flame_graph(const struct event_pair *pair, struct buf *out)
{
	struct picture picture = { pair, .out = out };

	/* Two builds of a program may have two names. */
	out->failed |= tree_make(&picture.tree, pair, !pair->base) < 0;
	survey(&picture);

	unsigned height = ABOVE + (picture.depth + 1) * ROW + BELOW;

	add_head(&picture, height);
	buf_printf(out, "<g id=\"frames\">\n");
	add_nodes(&picture);
	buf_printf(out,
		   "</g>\n<text id=\"status\" x=\"%d\" y=\"%u\"></text>\n"
		   "<script><![CDATA[\n%s]]></script>\n</svg>\n",
		   MARGIN, height - 11, flame_graph_script);
	tree_done(&picture.tree);
}
