#include "recorder/commands/gate/suite.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

/* Text with none of these is the same command whether or not a shell runs it. */
#define SHELL_SIGNS "|&;<>()$`*?[]{}~#!\n"

/* One benchmark, while it is read. */
struct suite_reader {
	struct suite *suite;
	struct gate_options *options;
	const struct yaml_item *commands[SIDE_COUNT];
};

void suite_done(struct suite *suite)
{
	for (size_t i = 0; i < suite->count; i++)
		gate_options_done(&suite->entries[i].options);
	free(suite->entries);
	for (size_t i = 0; i < suite->owned_count; i++)
		free(suite->owned[i]);
	free(suite->owned);
	yaml_file_done(&suite->file);
}

/* Takes over `memory`, and returns it or NULL. */
static void *own(struct suite *suite, void *memory)
{
	if (ARRAY_RESERVE(suite->owned, suite->owned_capacity, suite->owned_count + 1) < 0) {
		free(memory);
		return NULL;
	}
	return suite->owned[suite->owned_count++] = memory;
}

PRINTF(2, 3) static char *own_text(struct suite *suite, const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return own(suite, text);
}

static int set_one(const struct suite_reader *reader, const char *key, const struct yaml_item *item,
		   const char *value, struct error *err)
{
	const struct yaml_file *file = &reader->suite->file;

	if (item->kind != YAML_TEXT)
		return yaml_refuse(file, item, err, "%s takes text here; put it in quotes", key);
	if (!value)
		return error_no_memory(err);
	if (gate_options_set(reader->options, key, value, err) == 0)
		return 0;
	error_prefix(err, "%s", key);
	return yaml_blame(file, item, err);
}

/* A list gives the option once for each item, and a map once for each NAME=VALUE. */
static int set_many(const struct suite_reader *reader, const char *key,
		    const struct yaml_item *value, struct error *err)
{
	bool pairs = value->kind == YAML_MAP;

	for (size_t i = pairs; i < value->count; i += 1 + pairs) {
		const struct yaml_item *item = value->items[i];

		TRY(set_one(reader, key, item,
			    pairs ? own_text(reader->suite, "%s=%s", value->items[i - 1]->text,
					     item->text)
				  : item->text,
			    err));
	}
	return 0;
}

/* The items of a list of texts, as one. */
static const char *join(struct suite *suite, const struct yaml_item *list, bool as_command)
{
	AUTO(buf_done) struct buf text = { 0 };

	for (size_t i = 0; i < list->count; i++) {
		buf_printf(&text, "%s", !i ? "" : as_command ? " " : ",");
		(as_command ? text_add_shell_word : text_add_utf8)(&text, list->items[i]->text);
	}
	return text.failed ? NULL : own_text(suite, "%s", buf_text(&text));
}

static int take_setting(struct suite_reader *reader, const struct yaml_item *key,
			const struct yaml_item *value, struct error *err)
{
	const struct yaml_file *file = &reader->suite->file;
	struct nearest nearest = { key->text };
	enum setting_kind kind = gate_setting_kind(key->text, &nearest);

	if (!strcmp(key->text, "command") || !strcmp(key->text, "versus")) {
		reader->commands[*key->text == 'c' ? SIDE_NOW : SIDE_BASE] = value;
		return 0;
	}
	if (kind == SETTING_OF_WHOLE_GATE)
		return yaml_refuse(file, key, err,
				   "%s is for the whole gate: give --%s on the command line",
				   key->text, key->text);
	if (kind == SETTING_UNKNOWN) {
		int rc = yaml_refuse(file, key, err, "there is no setting '%s'", key->text);

		nearest_offer(&nearest, "command");
		if (nearest.best)
			error_hint(err, "did you mean %s?", nearest.best);
		else
			error_hint(
				err,
				"the keys are command, and the long options of 'lrec gate --help'");
		return rc;
	}
	if (value->kind == YAML_LIST && !strcmp(key->text, "expect-status"))
		return set_one(reader, key->text, &(struct yaml_item){ .line = value->line },
			       join(reader->suite, value, false), err);
	if (kind == SETTING_MANY && value->kind != YAML_TEXT)
		return set_many(reader, key->text, value, err);
	return set_one(reader, key->text, value, value->text, err);
}

static int take_settings(struct suite_reader *reader, const struct yaml_item *map,
			 struct error *err)
{
	if (map->kind != YAML_MAP && (map->count || *map->text))
		return yaml_refuse(&reader->suite->file, map, err,
				   "settings belong here, each as KEY: VALUE");
	for (size_t i = 0; i < map->count; i += 2)
		TRY(take_setting(reader, map->items[i], map->items[i + 1], err));
	gate_options_inherit(reader->options);
	return 0;
}

static bool needs_shell(const char *text)
{
	return strpbrk(text, SHELL_SIGNS) || memchr(text, '=', strcspn(text, " \t"));
}

/* A list is the very words. Text goes to a shell only if it needs one, which is counted too. */
static int make_command(struct suite *suite, const struct yaml_item *item, struct gate_command *ret,
			struct error *err)
{
	if (item->kind == YAML_MAP || (!item->count && !item->text[strspn(item->text, " \t\n")]))
		return yaml_refuse(&suite->file, item, err,
				   "a command is text, or a list of words");
	if (item->kind == YAML_TEXT && !needs_shell(item->text)) {
		int cause = wordexp(item->text, &ret->words, WRDE_NOCMD);

		ret->argv = ret->words.we_wordv;
		if (cause == WRDE_NOSPACE)
			return error_no_memory(err);
		return cause ? yaml_refuse(&suite->file, item, err, "the command has an open quote")
			     : 0;
	}

	const char *shell[] = { "/bin/sh", "-c", item->text };

	ret->argv = own(suite, calloc(item->count + ARRAY_SIZE(shell) + 1, sizeof(char *)));
	if (!ret->argv)
		return error_no_memory(err);
	if (item->kind == YAML_TEXT)
		memcpy(ret->argv, shell, sizeof(shell));
	for (size_t i = 0; i < item->count; i++) {
		if (item->items[i]->kind != YAML_TEXT)
			return yaml_refuse(&suite->file, item->items[i], err,
					   "put this word in quotes");
		ret->argv[i] = (char *)item->items[i]->text;
	}
	return 0;
}

static const char *below(struct suite *suite, const char *root, int length, const char *folder)
{
	if (folder && *folder == '/')
		return folder;
	return own_text(suite, "%.*s%s%s", length, root, folder ? "/" : "", folder ?: "");
}

/* The command line's --versus stands for the folder that holds the file. */
static int make_commands(struct suite_reader *reader, struct error *err)
{
	struct suite *suite = reader->suite;
	struct gate_options *options = reader->options;
	struct gate_command *now = &options->commands[SIDE_NOW],
			    *base = &options->commands[SIDE_BASE];
	const struct yaml_item *other = reader->commands[SIDE_BASE];
	const char *path = suite->file.path, *slash = strrchr(path, '/');
	const char *folder = now->directory, *old = options->versus;

	TRY(make_command(suite, reader->commands[SIDE_NOW], now, err));
	now->directory =
		below(suite, slash ? path : ".", slash ? MAX((int)(slash - path), 1) : 1, folder);
	if (!now->directory)
		return error_no_memory(err);
	if (options->baseline || !(old || other))
		return 0;
	TRY(make_command(suite, other ?: reader->commands[SIDE_NOW], base, err));
	base->directory = old ? below(suite, old, (int)strlen(old), folder) : now->directory;
	if (!old)
		options->versus = other->count ? join(suite, other, true) : other->text;
	if (!base->directory || !options->versus)
		return error_no_memory(err);
	if (old && !other && folder && *folder == '/')
		return yaml_refuse(
			&suite->file, reader->commands[SIDE_NOW], err,
			"with an absolute directory, --versus would run the same build twice");
	return 0;
}

static int read_entry(struct suite *suite, const struct yaml_item *defaults,
		      const struct yaml_item *name, const struct yaml_item *settings, int argc,
		      char **argv, struct error *err)
{
	struct suite_entry *entry = &suite->entries[suite->count++];
	struct gate_options *options = &entry->options;
	struct suite_reader reader = { suite, options };

	*entry = (struct suite_entry){ GATE_OPTIONS_INIT, name ?: settings };
	if (defaults)
		TRY(take_settings(&reader, defaults, err));
	TRY(gate_options_overlay(options, argc, argv, err));
	gate_options_inherit(options);
	if (name)
		TRY(set_one(&reader, "name", name, name->text, err));
	if (name && settings->kind != YAML_MAP)
		reader.commands[SIDE_NOW] = settings;
	else
		TRY(take_settings(&reader, settings, err));
	if (!options->name || !reader.commands[SIDE_NOW])
		return yaml_refuse(&suite->file, entry->place, err, "this benchmark has no %s",
				   options->name ? "command" : "name");
	for (const struct suite_entry *other = suite->entries; other < entry; other++)
		if (!strcmp(other->options.name, options->name))
			return yaml_refuse(&suite->file, entry->place, err,
					   "'%s' is already on line %zu", options->name,
					   other->place->line);
	if (gate_options_settle(options, err) < 0)
		return yaml_blame(&suite->file, entry->place, err);
	return make_commands(&reader, err);
}

int suite_load(struct suite *suite, const char *path, int argc, char **argv, struct error *err)
{
	static const char *const keys[] = { "benchmarks", "defaults" };
	const struct yaml_item *parts[ARRAY_SIZE(keys)] = { 0 };

	TRY(yaml_file_read(&suite->file, path, err));

	const struct yaml_item *root = suite->file.root;

	for (size_t i = 0; root->kind == YAML_MAP && i < root->count; i += 2) {
		int index = text_pick(root->items[i]->text, keys, ARRAY_SIZE(keys), err);

		if (index < 0)
			return yaml_blame(&suite->file, root->items[i], err);
		parts[index] = root->items[i + 1];
	}

	const struct yaml_item *list = parts[0];

	if (!list || !list->count)
		return yaml_refuse(&suite->file, list ?: root, err,
				   "a suite needs 'benchmarks:', with each one's name below it");
	suite->entries = calloc(list->count, sizeof(*suite->entries));
	if (!suite->entries)
		return error_no_memory(err);

	bool named = list->kind == YAML_MAP;

	for (size_t i = named; i < list->count; i += 1 + named)
		TRY(read_entry(suite, parts[1], named ? list->items[i - 1] : NULL, list->items[i],
			       argc, argv, err));
	return 0;
}
