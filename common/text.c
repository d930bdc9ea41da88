#include "common/text.h"

#include <ctype.h>
#include <string.h>

/* The length of the well-formed UTF-8 character at `at`, or 0. */
static size_t character_length(const unsigned char *at)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };

	if (at[0] < 0x80)
		return 1;
	if (at[0] < 0xc0 || at[0] > 0xf4)
		return 0;

	size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
	uint32_t point = at[0] & (0x7fU >> length);

	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (at[i] & 0x3f);
	}
	/* XML forbids U+FFFE and U+FFFF along with the surrogates. */
	if (point < smallest[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff) ||
	    point == 0xfffe || point == 0xffff)
		return 0;
	return length;
}

static void add_escaped(struct buf *out, const char *text, bool escape_controls)
{
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		size_t length = character_length(at);
		bool control = *at < 0x20 || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0);

		if (!length || (control && escape_controls)) {
			buf_printf(out, "\\x%02x", *at++);
		} else {
			buf_add(out, at, length);
			at += length;
		}
	}
}

void text_add_utf8(struct buf *out, const char *text)
{
	add_escaped(out, text, false);
}

void text_add_printable(struct buf *out, const char *text)
{
	add_escaped(out, text, true);
}

void text_add_shell_word(struct buf *out, const char *text)
{
	bool plain = *text;

	for (const char *at = text; *at; at++)
		plain &= isalnum((unsigned char)*at) || strchr("%+,-./:=@_", *at);
	if (plain) {
		buf_printf(out, "%s", text);
		return;
	}
	buf_printf(out, "'");
	for (const char *at = text; *at; at++)
		if (*at == '\'')
			buf_printf(out, "'\\''");
		else
			buf_add(out, at, 1);
	buf_printf(out, "'");
}

#define LONGEST_NAME 127

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, substitutions and swaps of neighbours each count 1. Case is free. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
	size_t rows[3][LONGEST_NAME + 1] = { { 0 } };

	for (size_t j = 0; j <= b_length; j++)
		rows[0][j] = j;
	for (size_t i = 1; i <= a_length; i++) {
		size_t *row = rows[i % 3];
		const size_t *above = rows[(i + 2) % 3];
		const size_t *two_above = rows[(i + 1) % 3];

		row[0] = i;
		for (size_t j = 1; j <= b_length; j++) {
			size_t substituted = above[j - 1] + !same_letter(a[i - 1], b[j - 1]);

			row[j] = MIN(MIN(above[j], row[j - 1]) + 1, substituted);
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				row[j] = MIN(row[j], two_above[j - 2] + 1);
		}
	}
	return rows[a_length % 3][b_length];
}

bool nearest_offer(struct nearest *nearest, const char *name)
{
	size_t typed_length = strlen(nearest->typed);
	size_t length = strlen(name);

	if (typed_length > LONGEST_NAME || length > LONGEST_NAME)
		return false;

	size_t distance = edit_distance(nearest->typed, typed_length, name, length);

	if (distance > (typed_length + 2) / 3 || (nearest->best && distance >= nearest->distance))
		return false;
	nearest->best = name;
	nearest->distance = distance;
	return true;
}

int text_pick(const char *word, const char *const *names, size_t count, struct error *err)
{
	AUTO(buf_done) struct buf list = { 0 };
	struct nearest nearest = { word };

	for (size_t i = 0; i < count; i++) {
		if (strcmp(word, names[i]) == 0)
			return (int)i;
		nearest_offer(&nearest, names[i]);
		buf_printf(&list, "%s%s", i ? ", " : "", names[i]);
	}

	int rc = error_usage(err, "'%s' is not one of %s", word, buf_text(&list));

	if (nearest.best)
		error_hint(err, "did you mean %s?", nearest.best);
	return rc;
}
