#include "recorder/profile/event_names.h"

#include <string.h>

#include "common/feature_parse.h"

bool event_is_chosen(const char *word, const char *name)
{
	size_t length = word ? strlen(word) : 0;

	if (!word || !strcmp(name, word))
		return true;
	if (strncmp(name, word, length) != 0)
		return false;
	name += length;
	return *name == '/' || (*name == ':' && !name[1 + strspn(name + 1, "ukhIGHpPSDWe")]);
}

static bool is_word(const char *text, size_t length, const char *word)
{
	return strlen(word) == length && !strncmp(text, word, length);
}

static bool is_hybrid_pmu(const struct features *features, const char *name, size_t length)
{
	struct feature_cursor cursor = feature_cursor(features, FEATURE_HYBRID_TOPOLOGY);

	for (uint32_t left = feature_take_u32(&cursor); left && !cursor.overrun; left--) {
		if (is_word(name, length, feature_take_string(&cursor)))
			return true;
		feature_take_string(&cursor); /* its CPUs */
	}
	return is_word(name, length, "cpu_core") || is_word(name, length, "cpu_atom");
}

void event_add_common_name(struct buf *out, const struct features *features, const char *name)
{
	const char *first = strchr(name, '/'), *last = strrchr(name, '/');

	/* A raw code means something else on each kind of core. */
	if (first == last || !is_hybrid_pmu(features, name, (size_t)(first - name)) ||
	    first[1 + strcspn(first + 1, "=,/")] == '=') {
		buf_printf(out, "%s", name);
		return;
	}

	const char *modifiers = last + 1 + (last[1] == ':');

	buf_printf(out, "%.*s%s%s", (int)(last - first - 1), first + 1, *modifiers ? ":" : "",
		   modifiers);
}
