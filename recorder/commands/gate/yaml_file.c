#include "recorder/commands/gate/yaml_file.h"

#include <fcntl.h>
#include <string.h>
#include <yaml.h>

#include "common/buf.h"
#include "recorder/host/library.h"

#define FILE_MOST MIB

#define YAML_FUNCTIONS(each)                                                                   \
	each(yaml_parser_initialize) each(yaml_parser_set_input_string) each(yaml_parser_load) \
		each(yaml_parser_delete) each(yaml_document_delete)

static struct {
	YAML_FUNCTIONS(LIBRARY_MEMBER)
} libyaml;

static int load_library(struct error *err UNUSED)
{
#ifdef LREC_STATIC
	return LIBRARY_LINK(libyaml, YAML_FUNCTIONS);
#else
	static const struct library library = { "libyaml-0.so.2", "--suite needs libyaml",
						"libyaml-0-2" };

	return LIBRARY_LOAD(libyaml, YAML_FUNCTIONS, &library, err);
#endif
}

void yaml_file_done(struct yaml_file *file)
{
	for (size_t i = 0; i < file->count; i++) {
		free(file->all[i].items);
		free((char *)file->all[i].text);
	}
	free(file->all);
}

int yaml_blame(const struct yaml_file *file, const struct yaml_item *item, struct error *err)
{
	err->usage = false;
	return error_prefix(err, "%s, line %zu", file->path, item->line);
}

static int copy_node(struct yaml_file *file, const yaml_node_t *node, struct yaml_item *item,
		     struct error *err)
{
	const char *text = "";
	const int *ids = NULL;

	item->line = node->start_mark.line + 1;
	if (node->type == YAML_SEQUENCE_NODE) {
		item->kind = YAML_LIST;
		ids = node->data.sequence.items.start;
		item->count = (size_t)(node->data.sequence.items.top - ids);
	} else if (node->type == YAML_MAPPING_NODE) {
		item->kind = YAML_MAP;
		ids = (const int *)node->data.mapping.pairs.start;
		item->count = (size_t)((const int *)node->data.mapping.pairs.top - ids);
	} else {
		text = (const char *)node->data.scalar.value;
		if (strlen(text) != node->data.scalar.length)
			return yaml_refuse(file, item, err, "the text has a NUL in it");
		/* As in "command: ! grep -q x file", which would lose its first word. */
		if (node->tag && strncmp((const char *)node->tag, "tag:", 4))
			return yaml_refuse(file, item, err,
					   "put text that begins with ! in quotes");
	}
	item->text = strdup(text);
	item->items = calloc(item->count + 1, sizeof(struct yaml_item *));
	if (!item->text || !item->items)
		return error_no_memory(err);
	for (size_t i = 0; ids && i < item->count; i++)
		item->items[i] = &file->all[ids[i] - 1];
	return 0;
}

static int check_keys(const struct yaml_file *file, const struct yaml_item *map, struct error *err)
{
	for (size_t i = 0; map->items[i]; i += 2) {
		const struct yaml_item *key = map->items[i];

		if (key->kind != YAML_TEXT)
			return yaml_refuse(file, key, err, "a key must be plain text");
		for (size_t j = 0; j < i; j += 2)
			if (!strcmp(map->items[j]->text, key->text))
				return yaml_refuse(file, key, err, "'%s' is already on line %zu",
						   key->text, map->items[j]->line);
	}
	return 0;
}

static int copy_document(struct yaml_file *file, const yaml_document_t *document, struct error *err)
{
	size_t count = (size_t)(document->nodes.top - document->nodes.start);

	if (file->root)
		return yaml_refuse(file,
				   &(struct yaml_item){ .line = document->start_mark.line + 1 },
				   err, "a second document begins, and there can be only one");
	file->root = file->all = calloc(count, sizeof(*file->all));
	if (!file->all)
		return error_no_memory(err);
	file->count = count;
	for (size_t i = 0; i < count; i++)
		TRY(copy_node(file, &document->nodes.start[i], &file->all[i], err));
	for (size_t i = 0; i < count; i++)
		if (file->all[i].kind == YAML_MAP)
			TRY(check_keys(file, &file->all[i], err));
	return 0;
}

static int refuse_syntax(const struct yaml_file *file, const yaml_parser_t *parser,
			 const struct buf *text, struct error *err)
{
	struct yaml_item place = { .line = parser->problem_mark.line + 1 };
	bool encoding = parser->error == YAML_READER_ERROR;

	if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
		return error_no_memory(err);
	for (size_t i = 0; encoding && i < MIN(parser->problem_offset, text->size); i++)
		place.line += text->data[i] == '\n';

	int rc = parser->context
			 ? yaml_refuse(file, &place, err, "%s, %s from line %zu", parser->problem,
				       parser->context, parser->context_mark.line + 1)
			 : yaml_refuse(file, &place, err, "%s", parser->problem);

	error_hint(err, encoding ? "save it as UTF-8"
				 : "it is YAML: indent with spaces, and put quotes around a value "
				   "that has ': ' in it or begins with a sign or a quote");
	return rc;
}

static int parse(struct yaml_file *file, yaml_parser_t *parser, const struct buf *text,
		 struct error *err)
{
	for (bool ended = false; !ended;) {
		yaml_document_t document;

		if (!libyaml.yaml_parser_load(parser, &document))
			return refuse_syntax(file, parser, text, err);
		ended = document.nodes.top == document.nodes.start;

		int rc = ended ? 0 : copy_document(file, &document, err);

		libyaml.yaml_document_delete(&document);
		TRY(rc);
	}
	return file->root ? 0 : error_plain(err, EINVAL, "%s is empty", file->path);
}

static int read_text(const char *path, struct buf *text, struct error *err)
{
	FILE *stream = fopen(path, "re");
	void *room = buf_extend(text, FILE_MOST + 1);

	text->size = stream && room ? fread(room, 1, FILE_MOST + 1, stream) : 0;

	int cause = !room ? ENOMEM : !stream || ferror(stream) ? errno : 0;

	if (stream)
		fclose(stream);
	if (cause)
		return error_set(err, cause, "cannot read %s", path);
	return text->size > FILE_MOST ? error_plain(err, EFBIG, "%s is over 1 MiB", path) : 0;
}

int yaml_file_read(struct yaml_file *file, const char *path, struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	yaml_parser_t parser;

	file->path = path;
	TRY(load_library(err));
	TRY(read_text(path, &text, err));
	if (!libyaml.yaml_parser_initialize(&parser))
		return error_no_memory(err);
	libyaml.yaml_parser_set_input_string(&parser, text.data, text.size);

	int rc = parse(file, &parser, &text, err);

	libyaml.yaml_parser_delete(&parser);
	return rc;
}
