#include "recorder/cli/option.h"

#include <ctype.h>
#include <getopt.h>
#include <string.h>

#include "common/text.h"

#define FIRST_LONG 256 /* getopt's value for spelling 0; letters lie below */

/* One way to write an option. */
struct spelling {
	const struct option_spec *spec;
	size_t offset; /* of the field, in the config */
	bool negated;
	char name[48];
};

struct parser {
	const struct option_table *table;
	struct spelling *spellings;
	size_t count, capacity;
	struct option *longs;
	struct buf letters;
};

static const struct option_spec help_spec = { 'h', "help" };

static void parser_done(struct parser *parser)
{
	free(parser->spellings);
	free(parser->longs);
	buf_done(&parser->letters);
}

static int argument_kind(const struct spelling *spelling)
{
	if (spelling->negated || !spelling->spec->value)
		return no_argument;
	return spelling->spec->value[0] == '[' ? optional_argument : required_argument;
}

static int add_spelling(struct parser *parser, struct spelling spelling, const char *prefix,
			const char *name)
{
	TRY(ARRAY_RESERVE(parser->spellings, parser->capacity, parser->count + 1));
	snprintf(spelling.name, sizeof(spelling.name), "%s%s", prefix, name);
	parser->spellings[parser->count++] = spelling;
	return 0;
}

static int add_spec(struct parser *parser, const struct option_spec *spec, size_t offset)
{
	static const char *const colons[] = {
		[no_argument] = "", [required_argument] = ":", [optional_argument] = "::"
	};
	struct spelling spelling = { spec, offset + spec->offset };

	TRY(add_spelling(parser, spelling, "", spec->name ? spec->name : ""));
	if (spec->letter)
		buf_printf(&parser->letters, "%c%s", spec->letter,
			   colons[argument_kind(&spelling)]);
	if (!spec->name || !(spec->flags & OPTION_NEGATABLE || spec->parse == option_flag ||
			     spec->parse == option_choice || spec->parse == option_text))
		return 0;
	spelling.negated = true;
	if (strncmp(spec->name, "no-", 3) == 0)
		TRY(add_spelling(parser, spelling, "", spec->name + 3));
	return add_spelling(parser, spelling, "no-", spec->name);
}

static int parser_init(struct parser *parser)
{
	const struct option_table *table = parser->table;

	buf_printf(&parser->letters, "%s:", table->takes_command ? "+" : "");
	TRY(add_spec(parser, &help_spec, 0));
	for (const struct option_section *section = table->sections;
	     section < table->sections + table->section_count; section++)
		for (size_t i = 0; i < section->group->count; i++)
			TRY(add_spec(parser, &section->group->specs[i], section->offset));

	struct option *next = parser->longs = calloc(parser->count + 1, sizeof(*next));

	if (!next || parser->letters.failed)
		return -ENOMEM;
	for (size_t i = 0; i < parser->count; i++) {
		const struct spelling *spelling = &parser->spellings[i];

		if (spelling->name[0])
			*next++ = (struct option){ spelling->name, argument_kind(spelling), NULL,
						   FIRST_LONG + (int)i };
	}
	return 0;
}

static const struct spelling *find(const struct parser *parser, int value)
{
	if (!parser->spellings)
		return NULL;
	if (value >= FIRST_LONG)
		return &parser->spellings[value - FIRST_LONG];
	for (size_t i = 0; value && i < parser->count; i++)
		if (parser->spellings[i].spec->letter == value)
			return &parser->spellings[i];
	return NULL;
}

/* Gives getopt the ambiguous `word` again, with only the preferred option to match it. */
static int retry_preferred(const struct parser *parser, int argc, char **argv)
{
	const char *name = argv[optind - 1] + 2;
	struct option only[2] = { 0 };

	for (const struct option *option = parser->longs; option->name; option++) {
		if (strncmp(option->name, name, strcspn(name, "=")) != 0 ||
		    !parser->table->prefers(parser->spellings[option->val - FIRST_LONG].spec->name))
			continue;
		if (only->name)
			return '?';
		*only = *option;
	}
	if (!only->name)
		return '?';
	optind--;
	return getopt_long(argc, argv, "+:", only, NULL);
}

static int refuse_long(const struct parser *parser, const char *word, struct error *err)
{
	AUTO_FREE char *name = strndup(word + 2, strcspn(word + 2, "="));
	AUTO(buf_done) struct buf matches = { 0 };
	struct nearest nearest = { name };

	if (!name)
		return error_no_memory(err);
	for (const struct option *option = parser->longs; option->name; option++) {
		nearest_offer(&nearest, option->name);
		if (strncmp(option->name, name, strlen(name)) == 0)
			buf_printf(&matches, "%s--%s", matches.size ? ", " : "", option->name);
	}

	int rc = error_usage(err, "%s option --%s", matches.size ? "ambiguous" : "unknown", name);

	if (matches.size)
		error_hint(err, "it could be %s", buf_text(&matches));
	else if (nearest.best)
		error_hint(err, "did you mean --%s?", nearest.best);
	else
		error_hint(err, "see '%s --help'", parser->table->command);
	return rc;
}

/* The option as it was typed, for messages. */
static void name_of(const struct spelling *spelling, int value, char ret[static 64])
{
	if (value >= FIRST_LONG)
		snprintf(ret, 64, "--%s", spelling->name);
	else
		snprintf(ret, 64, "-%c", value);
}

static int refuse(const struct parser *parser, int result, const char *word, struct error *err)
{
	const struct spelling *spelling = find(parser, optopt);
	char name[64];

	if (!optopt)
		return refuse_long(parser, word, err);
	if (!spelling) {
		int rc = error_usage(err, "unknown option -%c", optopt);

		error_hint(err, "see '%s --help'", parser->table->command);
		return rc;
	}
	name_of(spelling, optopt, name);
	if (result == ':')
		return error_usage(err, "%s needs a value: %s %s", name, name,
				   spelling->spec->value);
	return error_usage(err, "%s takes no value", name);
}

static int apply(const struct spelling *spelling, int value, char **argv, void *config,
		 struct error *err)
{
	struct option_use use = { spelling->spec, optarg, spelling->negated };
	char name[64];

	/* Callers of perf pass "-F 99" as one argument, and "-z=3". */
	if (value < FIRST_LONG && use.text && use.text != argv[optind - 1]) {
		use.text += strspn(use.text, " ");
		use.text += argument_kind(spelling) == optional_argument && *use.text == '=';
	}
	if (spelling->spec->parse((char *)config + spelling->offset, &use, err) >= 0)
		return 0;
	name_of(spelling, value, name);
	return error_prefix(err, "%s", name);
}

/* perf's layout, which its shell completion reads. */
static void print_names(const struct parser *parser)
{
	for (const struct spelling *spelling = parser->spellings;
	     spelling < parser->spellings + parser->count; spelling++)
		if (spelling->name[0] && !spelling->negated &&
		    !(spelling->spec->flags & OPTION_HIDDEN))
			printf("--%s ", spelling->name);
	putchar('\n');
}

/* As in perf, these take no part in abbreviation. No subcommand has subcommands to list. */
static bool answer_listing(const struct parser *parser, const char *word)
{
	if (strcmp(word, "--list-opts") == 0)
		print_names(parser);
	else if (strcmp(word, "--list-cmds") == 0)
		putchar('\n');
	else
		return false;
	return true;
}

int options_parse(const struct option_table *table, void *config, int argc, char **argv,
		  int *ret_first, struct error *err)
{
	AUTO(parser_done) struct parser parser = { table };

	if (parser_init(&parser) < 0)
		return error_no_memory(err);
	optind = 0; /* makes getopt start afresh */

	/* It reads on past a mistake, so that the caller learns which reports to mark as failed. */
	struct error later;
	int rc = 0;

	for (;;) {
		int value = getopt_long(argc, argv, buf_text(&parser.letters), parser.longs, NULL);

		if (value == '?' && !optopt && !rc && answer_listing(&parser, argv[optind - 1]))
			return OPTIONS_SHOWED_HELP;
		if (value == '?' && !optopt && table->prefers)
			value = retry_preferred(&parser, argc, argv);
		if (value == -1)
			break;

		const struct spelling *spelling = find(&parser, value);
		int taken = 0;

		if (!spelling) {
			taken = refuse(&parser, value, argv[optind - 1], rc ? &later : err);
		} else if (spelling->spec != &help_spec) {
			taken = apply(spelling, value, argv, config, rc ? &later : err);
		} else if (!rc) {
			options_print_help(table, stdout);
			return OPTIONS_SHOWED_HELP;
		}
		rc = rc ?: taken;
	}
	*ret_first = optind;
	return rc;
}

int options_one_file(int argc, char **argv, int first, const char *fallback, const char **ret,
		     struct error *err)
{
	if (argc - first > 1)
		return error_usage(err, "lrec %s takes one file, and '%s' is a second", argv[0],
				   argv[first + 1]);
	*ret = first < argc ? argv[first] : fallback;
	return *ret ? 0 : error_usage(err, "name the file to %s", argv[0]);
}
