#include "recorder/commands/gate/dump_file.h"

#include <ctype.h>
#include <string.h>

#include "common/hashmap.h"

struct dump_parser {
	dump_cost_fn *take;
	void *reader;
	struct dump_summary *summary;
	struct hashmap functions, objects; /* a name is given once, and then only its number */
	struct dump_cost cost;             /* not yet handed on */
	bool in_call;                      /* the next cost is a callee's */
	bool from_callgrind, whole;
};

static void dump_parser_done(struct dump_parser *parser)
{
	hashmap_done_with_values(&parser->functions);
	hashmap_done_with_values(&parser->objects);
}

static bool skip(char **line, const char *prefix)
{
	bool found = !strncmp(*line, prefix, strlen(prefix));

	*line += found ? strlen(prefix) : 0;
	return found;
}

/* "(12) name", or "(12)". */
static int take_name(struct hashmap *names, char *text, const char **ret, struct error *err)
{
	uint64_t number = skip(&text, "(") ? strtoull(text, &text, 10) : 0;

	*ret = hashmap_get(names, number);
	if (*ret)
		return 0;
	if (!skip(&text, ") "))
		return error_plain(err, EBADMSG, "it uses a name that it has not given");

	AUTO_FREE char *name = strdup(text);

	if (!name || hashmap_put(names, number, name) < 0)
		return error_no_memory(err);
	*ret = TAKE(name);
	return 0;
}

static int hand_on(struct dump_parser *parser, struct error *err)
{
	struct dump_cost cost = parser->cost;

	parser->cost.instructions = 0;
	return cost.instructions ? parser->take(parser->reader, &cost, err) : 0;
}

/* A position, and then the cost. */
static int take_cost(struct dump_parser *parser, const char *line, struct error *err)
{
	uint64_t address = strncmp(line, "0x", 2) ? 0 : strtoull(line, NULL, 16);

	if (address != parser->cost.address)
		TRY(hand_on(parser, err));
	parser->cost.address = address;
	parser->cost.instructions += strtoull(line + strcspn(line, " "), NULL, 10);
	return 0;
}

static int take_body(struct dump_parser *parser, char *line, struct error *err)
{
	const char *unused;

	if (isdigit((unsigned char)*line) || (*line && strchr("+-*", *line))) {
		if (!parser->in_call)
			TRY(take_cost(parser, line, err));
		parser->in_call = false;
	} else if (skip(&line, "calls=")) {
		parser->in_call = true;
	} else if (skip(&line, "fn=")) {
		TRY(hand_on(parser, err));
		return take_name(&parser->functions, line, &parser->cost.context, err);
	} else if (skip(&line, "ob=")) {
		TRY(hand_on(parser, err));
		return take_name(&parser->objects, line, &parser->cost.object, err);
	} else if (skip(&line, "cfn=")) {
		return take_name(&parser->functions, line, &unused, err);
	} else if (skip(&line, "cob=")) {
		return take_name(&parser->objects, line, &unused, err);
	}
	return 0;
}

static void take_header(struct dump_parser *parser, char *line)
{
	struct dump_summary *summary = parser->summary;

	if (skip(&line, "creator: callgrind")) {
		parser->from_callgrind = true;
	} else if (skip(&line, "part: ")) {
		summary->part = strtoull(line, NULL, 10);
	} else if (skip(&line, "desc: Timerange: Basic block ")) {
		summary->first_block = strtoull(line, &line, 10);
		summary->last_block = skip(&line, " - ") ? strtoull(line, NULL, 10) : 0;
	} else if (skip(&line, "desc: Trigger: --dump-before=")) {
		(void)snprintf(summary->trigger, sizeof(summary->trigger), "%s", line);
	} else if (skip(&line, parser->from_callgrind ? "totals: " : "summary: ")) {
		/* Callgrind has a summary too, which leaves out signal handlers. */
		summary->instructions = strtoull(line, NULL, 10);
		parser->whole = true;
	}
}

int dump_file_read(FILE *file, dump_cost_fn *take, void *reader, struct dump_summary *ret,
		   struct error *err)
{
	AUTO(dump_parser_done)
	struct dump_parser parser = { take, reader, ret, .cost = { "", "" } };
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;

	*ret = (struct dump_summary){ 0 };
	for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
		if (line[length - 1] != '\n')
			break;
		line[length - 1] = '\0';
		take_header(&parser, line);
		if (take && parser.from_callgrind)
			TRY(take_body(&parser, line, err));
	}
	if (!feof(file))
		return error_set(err, errno, "it cannot be read");
	if (parser.whole)
		return hand_on(&parser, err);

	int rc = error_plain(err, EBADMSG, "it is cut short");

	error_hint(err, "set TMPDIR to a folder with more room");
	return rc;
}

char *dump_next_function(char **context)
{
	char *function = *context, *end = function;

	if (!function)
		return NULL;
	/* A quote parts them, unless it begins one of Rust's lifetimes. */
	while ((end = strchr(end, '\'')) && end > function && strchr("<& ", end[-1]))
		end++;
	*context = end ? end + 1 : NULL;
	if (end)
		*end = '\0';
	return function;
}
