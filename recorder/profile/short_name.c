#include "recorder/profile/short_name.h"

#include <ctype.h>
#include <string.h>

#include "recorder/profile/function_name.h"

static bool starts(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static bool is_word_letter(char letter)
{
	return isalnum((unsigned char)letter) || letter == '_' || letter == '$' || (letter & 0x80);
}

/* How many bytes at `at` go together. Where they have a bracket, it pairs with none. */
static size_t token_length(const char *at)
{
	static const char *const operators[] = { "()", "<=>", "<<=", ">>=", "->*", "<<",
						 ">>", "<=",  ">=",  "->",  "<",   ">" };
	size_t length = 0;

	while (is_word_letter(at[length]))
		length++;
	for (size_t i = 0; length == 8 && starts(at, "operator") && i < ARRAY_SIZE(operators); i++)
		if (starts(at + length, operators[i]))
			return length + strlen(operators[i]);
	return length ?: starts(at, "->") ? 2 : 1;
}

/* What follows the bracket that closes the one at `at`, or NULL. Within parentheses, an angle may
 * be a comparison. */
static const char *after_brackets(const char *at)
{
	size_t round = 0, angle = 0;

	for (; *at; at += token_length(at)) {
		if (*at == ')' && !round)
			return NULL;
		round += (size_t)((*at == '(') - (*at == ')'));
		angle += (size_t)(round ? 0 : (*at == '<') - (*at == '>'));
		if (!round && !angle)
			return at + 1;
	}
	return NULL;
}

/* What follows the type arguments of a Go function, which may hold any brackets. */
static const char *after_shapes(const char *start)
{
	size_t depth = 0;

	for (const char *at = start; *at; at++)
		if (!(depth += (size_t)((*at == '[') - (*at == ']'))))
			return at + 1;
	return start;
}

/* The standard libraries' versions, symbols' versions, tags, and Go's shapes. */
static const char *after_noise(const char *at)
{
	if (starts(at, "[go.shape.") || starts(at, "[...]"))
		return after_shapes(at);
	if (starts(at, "__cxx11::") || starts(at, "__1::"))
		return strchr(at, ':') + 2;
	if (at[0] == '@' && (at[1] == '@' || isupper((unsigned char)at[1])))
		return at + strcspn(at, " ");
	return starts(at, "[abi:") && strchr(at, ']') ? strchr(at, ']') + 1 : at;
}

static const char *after_qualifiers(const char *at)
{
	static const char *const words[] = { " const", " volatile", " &&", " &" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		at += starts(at, words[i]) ? strlen(words[i]) : 0;
	return at;
}

/* A bracket that starts a word is part of the name: (anonymous namespace), Go's (*T), Rust's
 * <T as Trait> and Java's <init>. */
static bool follows_a_name(const char *name, const char *at)
{
	return at > name && !strchr(" .:(<&*,", at[-1]);
}

static bool shorten(struct buf *out, const char *name, enum name_length length)
{
	const char *arguments_end = name; /* of the template arguments that are being kept */
	bool after_operator = false;

	for (const char *at = name, *next; *at; at = next) {
		bool is_turbofish = starts(at, "::<") && !starts(at, "::<impl ");
		const char *open = at + (is_turbofish ? 2 : after_operator && starts(at, " <"));
		bool attached = open > at || after_operator || follows_a_name(name, at);

		after_operator = starts(at, "operator") && !is_word_letter(at[8]);
		if ((next = after_noise(at)) > at)
			continue;
		next = at + token_length(at);
		if (after_operator)
			next += *next && next == at + 8 ? strspn(next, "+-*/%^&|~!=,[]") : 0;
		if (attached && (*open == '<' || (*open == '(' && length == NAME_SHORT))) {
			const char *end = after_brackets(open);

			if (!end)
				return false;
			if (length < NAME_WITH_ARGUMENTS || at < arguments_end) {
				next = *open == '(' ? after_qualifiers(end) : end;
				continue;
			}
			arguments_end = end;
			next = open + 1;
		}
		buf_add(out, at, (size_t)(next - at));
	}
	return true;
}

const char *short_name(struct buf *out, const char *name, enum name_length length)
{
	const char *folder = strstr(name, " file:/") ?: strstr(name, " /") ?: strstr(name, ":/");
	bool is_script = function_is_of_script(name);

	out->size = 0;
	if (is_script && folder && length == NAME_SHORT) {
		buf_printf(out, "%.*s%s", (int)(folder + 1 - name), name, strrchr(name, '/') + 1);
	} else if (is_script || length == NAME_WHOLE || !shorten(out, name, length)) {
		out->size = 0;
		buf_printf(out, "%s", name);
	}
	return buf_text(out);
}

/* Leaves the name in `text`. */
static uint64_t key_of(struct short_names *names, const char *name, enum name_length length)
{
	const char *text = short_name(&names->text, name, length);

	return hash_bytes(text, strlen(text)) + length;
}

void short_names_add(struct short_names *names, const char *name)
{
	for (enum name_length length = 0; length < NAME_WHOLE; length++) {
		uint64_t key = key_of(names, name, length);
		const char *owner = hashmap_get(&names->owners, key);

		names->failed |= hashmap_put(&names->owners, key,
					     owner && strcmp(owner, name) != 0 ? (char *)""
									       : (char *)name) < 0;
	}
}

const char *short_names_get(struct short_names *names, const char *name)
{
	for (enum name_length length = 0; length < NAME_WHOLE; length++) {
		const char *owner = hashmap_get(&names->owners, key_of(names, name, length));

		if (owner && *owner)
			return buf_text(&names->text);
	}
	return name;
}

int short_names_done(struct short_names *names)
{
	bool failed = names->failed || names->text.failed;

	hashmap_done(&names->owners);
	buf_done(&names->text);
	return failed ? -ENOMEM : 0;
}
