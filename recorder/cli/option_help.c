#include <string.h>

#include "recorder/cli/option.h"

#define HELP_COLUMN 30
#define HELP_WIDTH 100

static int print_forms(const struct option_spec *spec, FILE *out)
{
	int width = spec->letter ? fprintf(out, "  -%c%s", spec->letter, spec->name ? ", " : "")
				 : fprintf(out, "      ");

	if (spec->name)
		width += fprintf(out, "--%s", spec->name);
	if (spec->value && spec->value[0] == '[')
		width += fprintf(out, "[=%s", spec->value + 1);
	else if (spec->value)
		width += fprintf(out, " %s", spec->value);
	return width;
}

static void print_spec(const struct option_spec *spec, FILE *out)
{
	int column = print_forms(spec, out);

	for (const char *word = spec->help; *word; word += strspn(word, " ")) {
		int length = (int)strcspn(word, " ");

		if (column + 1 + length > HELP_WIDTH ||
		    (word == spec->help && column > HELP_COLUMN - 2)) {
			fputc('\n', out);
			column = 0;
		}
		column += fprintf(out, "%*s%.*s", MAX(HELP_COLUMN - column, 1), "", length, word);
		word += length;
	}
	fputc('\n', out);
}

void options_print_help(const struct option_table *table, FILE *out)
{
	fprintf(out, "Usage: %s %s\n\n%s\n", table->command, table->synopsis, table->about);
	for (size_t i = 0; i < table->section_count; i++) {
		const struct option_group *group = table->sections[i].group;
		bool titled = false;

		for (const struct option_spec *spec = group->specs;
		     spec < group->specs + group->count; spec++) {
			if (spec->flags & OPTION_HIDDEN)
				continue;
			if (!titled)
				fprintf(out, "\n%s:\n", group->title);
			titled = true;
			print_spec(spec, out);
		}
	}
	if (table->notes)
		fprintf(out, "\n%s\n", table->notes);
}
