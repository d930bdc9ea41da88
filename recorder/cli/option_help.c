#include <string.h>

#include "recorder/cli/option.h"
#include "recorder/cli/subcommand.h"

#define HELP_COLUMN 30
#define HELP_WIDTH 100

static const struct subcommand *subcommands;

void help_set_subcommands(const struct subcommand *table)
{
	subcommands = table;
}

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

/* Fills lines from `column` on with the words up to a newline. */
static void print_words(const char *word, int column, int indent, FILE *out)
{
	for (; *word && *word != '\n'; word += strspn(word, " ")) {
		int length = (int)strcspn(word, " \n");

		if (column + 1 + length > HELP_WIDTH) {
			fputc('\n', out);
			column = 0;
		}
		column +=
			fprintf(out, "%*s%.*s", MAX(indent - column, column > 0), "", length, word);
		word += length;
	}
	fputc('\n', out);
}

static void print_spec(const struct option_spec *spec, FILE *out)
{
	int column = print_forms(spec, out);

	if (column > HELP_COLUMN - 2) {
		fputc('\n', out);
		column = 0;
	}
	print_words(spec->help, column, HELP_COLUMN, out);
}

/* An indented line is an example or a table's row, and stays as it is. */
static void print_paragraphs(const char *text, FILE *out)
{
	fputc('\n', out);
	for (; *text; text += *text == '\n') {
		int length = (int)strcspn(text, "\n");

		if (*text == ' ')
			fprintf(out, "%.*s\n", length, text);
		else
			print_words(text, 0, 0, out);
		text += length;
	}
}

void options_print_help(const struct option_table *table, FILE *out)
{
	fprintf(out, "Usage: %s %s\n", table->command, table->synopsis);
	print_paragraphs(table->about, out);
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
	if (table->lists_subcommands && subcommands) {
		fprintf(out, "\nSubcommands:\n");
		for (const struct subcommand *row = subcommands; row->name; row++)
			fprintf(out, "  %-9s %s\n", row->name, row->summary);
	}
	if (table->notes)
		print_paragraphs(table->notes, out);
}

int version_print(void)
{
	printf("lrec %s\n", LREC_VERSION);
	return 0;
}
