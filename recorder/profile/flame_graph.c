/* The flame graph: a finished picture, which flame_script.c only moves about. */
#include <math.h>
#include <string.h>

#include "common/xml.h"
#include "recorder/profile/fit.h"
#include "recorder/profile/short_name.h"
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
	struct buf *out;
};

static double share_of(const struct picture *picture, uint64_t weight)
{
	return percent_of((double)weight, picture->pair->now->weight) / 100;
}

static double self_change(const struct picture *picture, const struct node *node)
{
	return pair_change(picture->pair, node->base.self, node->now.self);
}

static enum task_state main_state(const struct node *node)
{
	enum task_state most = STATE_RUNNING;

	for (enum task_state state = 0; state < STATE_COUNT; state++)
		most = node->now.states[state] > node->now.states[most] ? state : most;
	return most;
}

/* Every fill is light enough for black text. A name keeps its shade from one graph to the next. */
static void add_fill(const struct picture *picture, const struct node *node, const char *name)
{
	unsigned shade = (unsigned)(hash_bytes(name, strlen(name)) % 50);
	unsigned red = 245, green = 160 + shade, blue = 70 + shade;

	if (picture->pair->base) {
		double change = self_change(picture, node);
		unsigned depth =
			change ? (unsigned)(125 * fabs(change) / picture->tree.largest_change) : 0;

		red = change > 0 ? 225 + depth / 5 : 225 - depth;
		green = change > 0 ? 225 - depth : 225 - depth / 2;
		blue = change > 0 ? 225 - depth : 225 + depth / 5;
	} else if (node->depth <= 1) {
		red = green = blue = 220;
	} else if (main_state(node) == STATE_BLOCKED) {
		red = 125 + shade, green = 160 + shade, blue = 250;
	} else if (main_state(node) == STATE_RUNNABLE) {
		red = 115 + shade, green = 210, blue = 115 + shade;
	} else if (node->label->unknown) {
		red = green = blue = 195;
	} else if (node->label->kernel && !picture->pair->now->has_waits) {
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

static void add_states(const struct picture *picture, const struct node *node)
{
	for (enum task_state state = 0; picture->pair->now->is_wall && state < STATE_COUNT; state++)
		if (node->now.states[state])
			buf_printf(picture->out, ", %s %s", state_names[state],
				   format_duration(node->now.states[state]).text);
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
	AUTO(buf_done) struct buf brief = { 0 };
	bool is_function = node->depth > !picture->pair->base;
	const char *caption = is_function && !picture->pair->whole_names
				      ? short_name(&brief, name, NAME_SHORT)
				      : name;

	out->failed |= brief.failed;
	buf_printf(out, "<g data-at=\"%u %.9f %.9f", node->depth, start, share);
	if (strcmp(caption, name) != 0) {
		buf_printf(out, "\" data-short=\"");
		xml_add_text(out, caption);
	}
	buf_printf(out, "\"><title>");
	xml_add_text(out, name);
	add_figures(picture, "\nTotal", node->base.total, node->now.total);
	add_figures(picture, ", Self", node->base.self, node->now.self);
	add_states(picture, node);
	buf_printf(out, "</title><rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" fill=\"",
		   MARGIN + SPAN * start, y, SPAN * share, ROW - 1);
	add_fill(picture, node, name);
	buf_printf(out, "\"/><text x=\"%.2f\" y=\"%u\">", MARGIN + SPAN * start + 3, y + 13);
	add_caption(out, caption, SPAN * share);
	buf_printf(out, "</text></g>\n");
}

static void add_nodes(const struct picture *picture)
{
	const struct tree *tree = &picture->tree;
	AUTO_FREE uint64_t *lefts = calloc(tree->count + 1, sizeof(*lefts));

	picture->out->failed |= !lefts;
	for (size_t i = 0; lefts && picture->pair->now->weight && i < tree->count; i++) {
		lefts[i] = lefts[tree->nodes[i].parent] + tree->nodes[i].offset;
		add_node(picture, &tree->nodes[i], lefts[i]);
	}
}

static const char *legend_of(const struct event_pair *pair)
{
	if (pair->base)
		return "Red grew in Self, blue shrank. Stacks that are gone have no width.";
	if (pair->now->is_wall)
		return "Orange is mostly running, blue blocked, green waiting for a CPU.";
	return pair->now->has_waits
		       ? "Blue is blocked, green waiting for a CPU."
		       : "Orange is user code, blue the kernel, grey a task or unknown code.";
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
	buf_printf(out, ": %s", format_weight(event->in_ns, (double)event->weight, false).text);
	if (!event->has_waits)
		buf_printf(out, " in %s %ss", format_count(event->samples).text,
			   pair->sample_word ?: "sample");
	if (pair->base)
		buf_printf(out, ", against %s",
			   format_weight(event->in_ns, (double)pair->base->weight, false).text);
	buf_printf(out,
		   "</text>\n<text x=\"%d\" y=\"46\" fill=\"#555\">Width is Total; callees are on "
		   "top. %s",
		   MARGIN, legend_of(pair));
	if (picture->tree.omitted)
		buf_printf(out, " %s frames under %g%% are left out.",
			   format_count(picture->tree.omitted).text, 100 * NARROWEST);
	buf_printf(out, "</text>\n");
}

void view_flame_graph(const struct event_pair *pair, struct buf *out)
{
	struct picture picture = { pair, { NARROWEST }, .out = out };

	/* Two builds of a program may have two names. */
	if (tree_make(&picture.tree, pair,
		      (struct path_shape){ .with_comm = !pair->base, .with_state = true }) < 0) {
		out->failed = true;
		picture.tree.count = 0;
	}
	for (size_t i = 0; i < picture.tree.count; i++)
		picture.depth = MAX(picture.depth, picture.tree.nodes[i].depth);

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
