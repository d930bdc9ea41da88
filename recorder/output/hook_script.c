/* Just enough of the shell's grammar to tell words from operators and comments. Mistakes are left
 * for the shell to report. */
#include "recorder/output/hook_script.h"

#include <string.h>

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define NESTING_MAX 64

struct shell_scan {
	const char *at;
	const char *place;    /* for the path; NULL after a compound command, which takes none */
	bool expands, quotes; /* it mentions the path where the shell expands it, or does not */
	enum {
		BEFORE_PROGRAM,
		IN_ARGUMENTS,
		AFTER_COMPOUND
	} state;
};

static bool mentions_path(const char *at)
{
	return at[0] == '$' && strspn(at + 1 + (at[1] == '{'), "1@*");
}

/* What closes the quotes or the substitution that `at` opens inside `closer`'s, or 0. */
static char opens(const char *at, char closer)
{
	if (*at == '$' && (at[1] == '(' || at[1] == '{'))
		return at[1] == '(' ? ')' : '}';
	if (*at == '`' || *at == '"' || (*at == '\'' && closer != '"'))
		return *at;
	return *at == '(' && closer == ')' ? ')' : '\0';
}

static void skip_word(struct shell_scan *scan)
{
	char closers[NESTING_MAX + 1] = "";
	size_t depth = 0;

	for (; *scan->at && (depth || !strchr(" \t\n;&|()<>", *scan->at)); scan->at++) {
		bool literal = closers[depth] == '\'';

		if (*scan->at == '\\' && !literal && scan->at[1]) {
			scan->quotes |= mentions_path(++scan->at);
			continue;
		}
		*(literal ? &scan->quotes : &scan->expands) |= mentions_path(scan->at);
		if (*scan->at == closers[depth]) {
			depth--;
		} else if (!literal && depth < NESTING_MAX && opens(scan->at, closers[depth])) {
			closers[depth + 1] = opens(scan->at, closers[depth]);
			depth++;
			scan->at += *scan->at == '$';
		}
	}
}

static bool is_one_of(const char *word, const char *end, const char *list)
{
	for (size_t length; (length = strcspn(list, " ")); list += length + 1)
		if (word + length == end && memcmp(word, list, length) == 0)
			return true;
	return false;
}

static void take_word(struct shell_scan *scan)
{
	const char *word = scan->at;
	size_t name = strspn(word, NAME_LETTERS);

	skip_word(scan);
	if (scan->state != BEFORE_PROGRAM || (name && word[name] == '=') ||
	    is_one_of(word, scan->at, "! { if then elif else while until do "))
		return;
	scan->state = is_one_of(word, scan->at, "} fi done esac ") ? AFTER_COMPOUND : IN_ARGUMENTS;
}

static void take_redirection(struct shell_scan *scan)
{
	scan->at += strspn(scan->at, "<>");
	scan->at += *scan->at == '&' || *scan->at == '|';

	const char *end = scan->at;

	scan->at += strspn(scan->at, " \t");
	if (*scan->at && !strchr("\n;&|#", *scan->at)) {
		skip_word(scan);
	} else { /* as in 'gzip >last.gz <' */
		scan->at = end;
		scan->state = IN_ARGUMENTS;
	}
}

/* The lines of a here-document follow no grammar, and the path has no place after them. */
static void take_here_document(struct shell_scan *scan)
{
	for (; *scan->at; scan->at++)
		scan->expands |= mentions_path(scan->at);
	scan->state = AFTER_COMPOUND;
}

static void take_token(struct shell_scan *scan)
{
	const char *past_number = scan->at + strspn(scan->at, "0123456789");

	if (*scan->at == ')') {
		scan->at++;
		scan->state = AFTER_COMPOUND;
	} else if (strncmp(past_number, "<<", 2) == 0) {
		take_here_document(scan);
	} else if (*past_number == '<' || *past_number == '>') {
		scan->at = past_number;
		take_redirection(scan);
	} else {
		take_word(scan);
	}
	if (scan->state != BEFORE_PROGRAM)
		scan->place = scan->state == IN_ARGUMENTS ? scan->at : NULL;
}

bool hook_script(const char *command, struct buf *out)
{
	struct shell_scan scan = { command };

	while (*scan.at) {
		if (*scan.at == '#') {
			scan.at += strcspn(scan.at, "\n");
		} else if (strchr("\n;&|(", *scan.at)) {
			scan.at++;
			scan.state = BEFORE_PROGRAM;
		} else if (*scan.at == '\\' && scan.at[1] == '\n') {
			scan.at += 2;
		} else if (*scan.at == ' ' || *scan.at == '\t') {
			scan.at++;
		} else {
			take_token(&scan);
		}
	}
	/* A quoted mention may be for eval or trap, to which a further argument would do harm. */
	if (scan.expands || scan.quotes || !scan.place) {
		buf_printf(out, "%s", command);
		return scan.expands;
	}
	buf_printf(out, "%.*s \"$1\"%s", (int)(scan.place - command), command, scan.place);
	return true;
}
