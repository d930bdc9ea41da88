#include "recorder/profile/pattern.h"

#include <fnmatch.h>
#include <string.h>

#include "recorder/profile/labels.h"
#include "recorder/profile/short_name.h"

const char *name_next_tail(const char *name)
{
	name += strcspn(name, ":./ ");
	return name + strspn(name, ":./ ");
}

static bool matches_a_tail(const char *pattern, const char *name)
{
	for (const char *tail = name; *tail; tail = name_next_tail(tail))
		if (!strcmp(pattern, tail) || !fnmatch(pattern, tail, FNM_NOESCAPE))
			return true;
	return false;
}

/* With parameters or template arguments, as at(int) and Map<int>::at have, it picks an overload. */
static bool matches_an_overload(const char *pattern, const char *name)
{
	size_t length = strlen(pattern);
	int depth = 0;

	if (!length || !strpbrk(pattern + 1, "(<"))
		return false;
	for (const char *at = name; *at; at++) {
		if ((at == name || (!depth && strchr(":. ", at[-1]))) &&
		    !strncmp(at, pattern, length) && strchr("( ", at[length]))
			return true;
		depth += !!strchr("(<", *at) - !!strchr(")>", *at);
	}
	return false;
}

static bool matches_joined(struct spellings *spellings, const char *pattern, const char *start,
			   const char *end, const char *rest)
{
	spellings->spoken.size = 0;
	buf_printf(&spellings->spoken, "%.*s%s", (int)(end - start), start, rest);
	return matches_a_tail(pattern, buf_text(&spellings->spoken));
}

/* Go's pkg.(*T).run is T.run in the source, and Rust's <T as Trait>::run is T::run or Trait::run.
 */
static bool matches_a_method(struct spellings *spellings, const char *pattern, const char *name)
{
	const char *open = strstr(name, ".(*"), *close = open ? strstr(open, ").") : NULL;

	if (close)
		return matches_joined(spellings, pattern, open + 3, close, close + 1);
	close = *name == '<' ? strstr(name, ">::") : NULL;
	if (!close)
		return false;

	const char *as = memmem(name, (size_t)(close - name), " as ", 4);

	return matches_joined(spellings, pattern, name + 1, as ?: close, close + 1) ||
	       (as && matches_joined(spellings, pattern, as + 4, close, close + 1));
}

void spellings_set(struct spellings *spellings, const char *title)
{
	spellings->title = title;
	spellings->name.size = 0;
	buf_add(&spellings->name, title, unmarked_length(title));
	spellings->failed |= function_name_split(&spellings->parts, buf_text(&spellings->name)) < 0;
}

const char *spellings_brief(struct spellings *spellings)
{
	const char *stem = buf_text(&spellings->parts.stem);

	spellings->failed |= spellings->parts.stem.failed;
	return short_name(&spellings->brief, stem, NAME_SHORT);
}

bool spellings_match(struct spellings *spellings, const char *pattern)
{
	const char *name = buf_text(&spellings->name);

	if (!strcmp(pattern, spellings->title) || !fnmatch(pattern, name, FNM_NOESCAPE))
		return true;
	for (enum name_length length = 0; length <= NAME_WHOLE; length++) {
		const char *form = short_name(&spellings->brief, name, length);

		if (!strcmp(pattern, form) || matches_an_overload(pattern, form))
			return true;
	}
	name = spellings_brief(spellings);
	return matches_a_tail(pattern, name) || matches_a_method(spellings, pattern, name);
}

bool spellings_failed(const struct spellings *spellings)
{
	return spellings->failed || spellings->name.failed || spellings->brief.failed ||
	       spellings->spoken.failed;
}

void spellings_done(struct spellings *spellings)
{
	function_name_done(&spellings->parts);
	buf_done(&spellings->name);
	buf_done(&spellings->brief);
	buf_done(&spellings->spoken);
}
