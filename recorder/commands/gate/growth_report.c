/* The functions that grew, in each of the reports. */
#include "common/text.h"
#include "recorder/commands/gate/growth.h"
#include "recorder/profile/difference.h"

struct cells {
	struct unit_text change, before, now;
};

static struct cells cells_of(const struct growth *growth, const struct grown *function)
{
	struct cells cells = { { "-" },
			       { "-" },
			       format_weight(growth->in_ns, function->now, false) };

	if (growth->compared) {
		cells.change = format_weight(growth->in_ns, function->now - function->before, true);
		cells.before = format_weight(growth->in_ns, function->before, false);
	}
	return cells;
}

static void add_heading(const struct growth *growth, void (*add_text)(struct buf *, const char *),
			struct buf *out)
{
	if (!growth->count)
		buf_printf(out, "No function %s ",
			   growth->compared ? "grew in" : "had a sample of");
	else
		buf_printf(out, "Functions that %s ",
			   growth->compared ? "grew most in" : "have most of");
	add_text(out, growth->event);
	buf_printf(out, "%s\n", growth->count ? ", with the system code that they call:" : ".");
}

static void add_files(const struct growth *growth, void (*add_text)(struct buf *, const char *),
		      struct buf *out)
{
	buf_printf(out, "Flame graph: ");
	add_text(out, growth->flame_graph);
	if (growth->capture) {
		buf_printf(out, ", capture: ");
		add_text(out, growth->capture);
	}
	buf_printf(out, "\n\n");
}

void growth_add_terminal(const struct growth *growth, struct buf *out)
{
	add_heading(growth, text_add_printable, out);
	if (growth->count)
		buf_printf(out, "  %14s %14s %14s  function\n", "change", "before", "now");
	for (size_t i = 0; i < growth->count; i++) {
		struct cells cells = cells_of(growth, &growth->functions[i]);

		buf_printf(out, "  %14s %14s %14s  ", cells.change.text, cells.before.text,
			   cells.now.text);
		text_add_printable(out, growth->functions[i].name);
		buf_printf(out, "\n");
	}
	add_files(growth, text_add_printable, out);
}

void growth_add_markdown(const struct growth *growth, void (*add_text)(struct buf *, const char *),
			 struct buf *out)
{
	add_heading(growth, add_text, out);
	if (growth->count)
		buf_printf(out, "\n| function | change | before | now |\n|:--|--:|--:|--:|\n");
	for (size_t i = 0; i < growth->count; i++) {
		struct cells cells = cells_of(growth, &growth->functions[i]);

		buf_printf(out, "| ");
		add_text(out, growth->functions[i].name);
		buf_printf(out, " | %s | %s | %s |\n", cells.change.text, cells.before.text,
			   cells.now.text);
	}
	buf_printf(out, "\n");
	add_files(growth, add_text, out);
}

json_t *growth_to_json(const struct growth *growth)
{
	if (!growth)
		return json_null();

	json_t *functions = json_array();

	for (size_t i = 0; i < growth->count; i++) {
		const struct grown *function = &growth->functions[i];
		size_t length = unmarked_length(function->name);

		json_append(&functions,
			    JSON_OBJECT({ "name", json_stringn(function->name, length) },
					{ "inlined", json_boolean(function->name[length]) },
					{ "before", growth->compared ? json_real(function->before)
								     : json_null() },
					{ "now", json_real(function->now) }, ));
	}
	return JSON_OBJECT(
		{ "event", json_text(growth->event) }, { "capture", json_text(growth->capture) },
		{ "flame_graph", json_text(growth->flame_graph) }, { "functions", functions }, );
}
