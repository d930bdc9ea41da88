#include "recorder/events/parse.h"

#include <ctype.h>
#include <linux/hw_breakpoint.h>
#include <stdio.h>
#include <string.h>

#include "common/buf.h"
#include "common/units.h"
#include "recorder/events/names.h"

#define MODIFIER_LETTERS "ukhGHPISDeW" /* in the order of enum modifier */
#define FOREIGN_LETTERS "bRX"          /* perf stat's */
#define PRECISE_MAX 3
#define SPACE " \t\n"
#define CONTEXT 60 /* the bytes shown on each side of a mistake */

struct event_parser {
	const char *text;
	const char *at;
	struct error *err;
};

/* Fails at the parser's place. */
#define REFUSE(parser, ...) (error_fill((parser)->err, EINVAL, false, __VA_ARGS__), mark(parser))

int error_point(struct error *err, const char *text, size_t at)
{
	size_t first = at > CONTEXT ? at - CONTEXT : 0;
	size_t length = strnlen(text + first, at - first + CONTEXT);
	size_t used = strnlen(err->message, sizeof(err->message) / 2);
	char shown[2 * CONTEXT + 1] = { 0 };

	/* One column for each byte keeps the mark in its place. */
	for (size_t i = 0; i < length; i++) {
		int byte = (unsigned char)text[first + i];

		shown[i] = (char)(isspace(byte) ? ' ' : isprint(byte) ? byte : '?');
	}
	snprintf(err->message + used, sizeof(err->message) - used, "\n  %s%s%s\n  %*s^",
		 first ? "..." : "", shown, text[first + length] ? "..." : "",
		 (int)(at - first) + (first ? 3 : 0), "");
	return -err->code;
}

static size_t offset(const struct event_parser *parser)
{
	return (size_t)(parser->at - parser->text);
}

static int mark(const struct event_parser *parser)
{
	parser->err->usage = true;
	error_point(parser->err, parser->text, offset(parser));
	return -EINVAL;
}

static void skip_space(struct event_parser *parser)
{
	parser->at += strspn(parser->at, SPACE);
}

static bool take(struct event_parser *parser, char wanted)
{
	if (*parser->at != wanted)
		return false;
	parser->at++;
	return true;
}

/* The same, with any white space around it. */
static bool take_spaced(struct event_parser *parser, char wanted)
{
	skip_space(parser);
	if (!take(parser, wanted))
		return false;
	skip_space(parser);
	return true;
}

static size_t word_length(const char *text)
{
	size_t length = 0;

	while (isalnum((unsigned char)text[length]) ||
	       (text[length] && strchr("_-.*?[]!@", text[length])))
		length++;
	return length;
}

static int take_text(struct event_parser *parser, size_t length, char **ret)
{
	*ret = strndup(parser->at, length);
	parser->at += length;
	return *ret ? 0 : error_no_memory(parser->err);
}

static int take_word(struct event_parser *parser, const char *what, char **ret)
{
	size_t length = word_length(parser->at);

	return length ? take_text(parser, length, ret) : REFUSE(parser, "expected %s", what);
}

static int take_number(struct event_parser *parser, const char *what, uint64_t *ret)
{
	struct event_parser start = *parser;
	AUTO_FREE char *word = NULL;

	TRY(take_word(parser, what, &word));
	return parse_number(word, ret, parser->err) < 0 ? mark(&start) : 0;
}

static int take_value(struct event_parser *parser, struct term *term)
{
	term->value_at = offset(parser);
	if (*parser->at != '\'') {
		size_t length = strcspn(parser->at, ",/{}'" SPACE);

		if (!length)
			return REFUSE(parser, "expected a value for '%s'", term->key);
		return take_text(parser, length, &term->value);
	}

	const char *end = strchr(parser->at + 1, '\'');

	if (!end)
		return REFUSE(parser, "this quote is not closed");
	parser->at++;
	TRY(take_text(parser, (size_t)(end - parser->at), &term->value));
	parser->at++;
	return 0;
}

static int take_terms(struct event_parser *parser, struct terms *terms)
{
	do {
		if (ARRAY_RESERVE(terms->items, terms->capacity, terms->count + 1) < 0)
			return error_no_memory(parser->err);

		struct term *term = &terms->items[terms->count++];

		term->at = term->value_at = offset(parser);
		TRY(take_word(parser, "a term, such as period=1000", &term->key));
		if (take_spaced(parser, '='))
			TRY(take_value(parser, term));
	} while (take_spaced(parser, ','));
	return 0;
}

static int refuse_modifier(const struct event_parser *parser)
{
	char letter = *parser->at;

	if (strchr(FOREIGN_LETTERS, letter))
		return REFUSE(parser, "the modifier '%c' is for perf stat; leave it out", letter);

	int rc = REFUSE(parser, "unknown modifier '%c'", letter);

	error_hint(parser->err, "the modifiers are p and the letters of " MODIFIER_LETTERS);
	return rc;
}

static int take_modifiers(struct event_parser *parser, struct modifiers *modifiers)
{
	static const char letters[] = MODIFIER_LETTERS;

	if (!isalpha((unsigned char)*parser->at))
		return REFUSE(parser, "expected modifiers, such as u or k");
	for (; isalpha((unsigned char)*parser->at); parser->at++) {
		const char *known = strchr(letters, *parser->at);

		if (*parser->at == 'p') {
			if (++modifiers->precise > PRECISE_MAX)
				return REFUSE(parser, "the highest precision is ppp");
		} else if (!known) {
			return refuse_modifier(parser);
		} else if (modifiers->flags & 1U << (known - letters)) {
			return REFUSE(parser, "the modifier '%c' is given twice", *known);
		} else {
			modifiers->flags |= 1U << (known - letters);
		}
	}
	return 0;
}

static int take_access(struct event_parser *parser, uint64_t *access)
{
	for (; isalpha((unsigned char)*parser->at); parser->at++) {
		uint64_t bit = *parser->at == 'r'   ? HW_BREAKPOINT_R
			       : *parser->at == 'w' ? HW_BREAKPOINT_W
			       : *parser->at == 'x' ? HW_BREAKPOINT_X
						    : 0;

		if (!bit || *access & bit)
			return REFUSE(parser, "a breakpoint's access is r, w, rw or x");
		*access |= bit;
	}
	return 0;
}

static int take_breakpoint(struct event_parser *parser, struct event_syntax *event)
{
	event->form = FORM_BREAKPOINT;
	TRY(take_number(parser, "an address", &event->address));
	if (parser->at[0] == '/' && isdigit((unsigned char)parser->at[1])) {
		parser->at++;

		struct event_parser start = *parser;

		TRY(take_number(parser, "a length", &event->length));
		if (!event->length || event->length > HW_BREAKPOINT_LEN_8)
			return REFUSE(&start, "a breakpoint covers 1 to 8 bytes");
	}
	if (parser->at[0] == ':' && strspn(parser->at + 1, "rwx")) {
		parser->at++;
		return take_access(parser, &event->access);
	}
	return 0;
}

/* NAME:WORD is an event and its modifiers, or a tracepoint. The parser stands at the colon. */
static bool modifiers_follow(const struct event_parser *parser, const char *name)
{
	const char *word = parser->at + 1;
	size_t length = word_length(word);
	struct event_code code;
	struct error ignored;

	if (length == strspn(word, "p" MODIFIER_LETTERS FOREIGN_LETTERS))
		return word[length] != ':' && word[length] != '/';
	/* After a generic name a short word is mistyped modifiers, as in cycles:x. */
	return length <= 4 && !memchr(word, '*', length) && names_find(name, &code, &ignored) != 0;
}

static int take_head(struct event_parser *parser, struct event_syntax *event)
{
	struct error ignored;

	TRY(take_word(parser, "an event", &event->name));
	if (*parser->at != ':')
		return 0;
	if (strcmp(event->name, "mem") == 0) {
		parser->at++;
		return take_breakpoint(parser, event);
	}
	if (parse_number(event->name, &event->type, &ignored) == 0) {
		if (event->type > UINT32_MAX) {
			parser->at = parser->text + event->at;
			return REFUSE(parser, "an event's type must fit in 32 bits");
		}
		event->form = FORM_NUMBERS;
		parser->at++;
		return take_number(parser, "a config number", &event->config);
	}
	if (modifiers_follow(parser, event->name))
		return 0;
	event->form = FORM_TRACEPOINT;
	parser->at++;
	return take_word(parser, "a tracepoint", &event->tracepoint);
}

static int take_event(struct event_parser *parser, struct event_list *list)
{
	if (ARRAY_RESERVE(list->events, list->capacity, list->count + 1) < 0)
		return error_no_memory(parser->err);

	struct event_syntax *event = &list->events[list->count++];

	event->at = offset(parser);
	TRY(take_head(parser, event));
	event->has_slashes = take(parser, '/');
	if (event->has_slashes) {
		skip_space(parser);
		if (*parser->at != '/')
			TRY(take_terms(parser, &event->terms));
		if (!take(parser, '/'))
			return REFUSE(parser, "expected a comma, or the '/' that ends the terms");
	}
	event->has_own_modifiers =
		take(parser, ':') || (event->has_slashes && isalpha((unsigned char)*parser->at));
	event->modifiers_at = offset(parser) - event->at;
	if (event->has_own_modifiers)
		TRY(take_modifiers(parser, &event->modifiers));
	event->text = strndup(parser->text + event->at, offset(parser) - event->at);
	return event->text ? 0 : error_no_memory(parser->err);
}

static bool group_follows(const struct event_parser *parser)
{
	return parser->at[word_length(parser->at)] == '{';
}

static int take_group_modifiers(struct event_parser *parser, struct event_syntax *members,
				size_t count)
{
	struct event_parser start = *parser;
	struct modifiers shared = { 0 };

	TRY(take_modifiers(parser, &shared));
	for (size_t i = 0; i < count; i++) {
		members[i].modifiers.flags |= shared.flags;
		members[i].modifiers.precise += shared.precise;
		if (members[i].modifiers.precise > PRECISE_MAX)
			return REFUSE(&start, "with those of '%s', this is more than ppp",
				      members[i].text);
	}
	return 0;
}

static int take_group(struct event_parser *parser, struct event_list *list)
{
	AUTO_FREE char *name = NULL;
	size_t first = list->count;

	if (*parser->at != '{')
		TRY(take_word(parser, "a group's name", &name));
	take_spaced(parser, '{');
	do {
		if (group_follows(parser))
			return REFUSE(parser, "groups do not nest");
		TRY(take_event(parser, list));
	} while (take_spaced(parser, ','));
	if (!take(parser, '}'))
		return REFUSE(parser, "expected a comma, or the '}' that ends the group");
	list->events[first].group_size = list->count - first;
	list->events[first].group_name = TAKE(name);
	if (take(parser, ':'))
		return take_group_modifiers(parser, &list->events[first], list->count - first);
	return 0;
}

static int expect_end(const struct event_parser *parser)
{
	return *parser->at ? REFUSE(parser, "expected a comma, or the end of the list") : 0;
}

int event_list_parse(const char *text, struct event_list *list, struct error *err)
{
	struct event_parser parser = { text, text, err };

	skip_space(&parser);
	do
		TRY(group_follows(&parser) ? take_group(&parser, list) : take_event(&parser, list));
	while (take_spaced(&parser, ','));
	return expect_end(&parser);
}

int terms_parse(const char *text, struct terms *terms, struct error *err)
{
	struct event_parser parser = { text, text, err };

	TRY(take_terms(&parser, terms));
	return expect_end(&parser);
}

void terms_done(struct terms *terms)
{
	for (size_t i = 0; i < terms->count; i++) {
		free(terms->items[i].key);
		free(terms->items[i].value);
	}
	free(terms->items);
	*terms = (struct terms){ 0 };
}

void event_list_done(struct event_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		struct event_syntax *event = &list->events[i];

		free(event->text);
		free(event->name);
		free(event->tracepoint);
		free(event->group_name);
		terms_done(&event->terms);
	}
	free(list->events);
	*list = (struct event_list){ 0 };
}
