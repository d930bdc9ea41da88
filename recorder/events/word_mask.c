#include "recorder/events/word_mask.h"

#include <ctype.h>
#include <string.h>

#include "common/buf.h"
#include "common/text.h"

static int refuse_with_list(const char *const *names, size_t count, struct error *err)
{
	AUTO(buf_done) struct buf list = { 0 };

	for (size_t i = 0; i < count; i++)
		buf_printf(&list, " %s", names[i]);
	return error_usage(err, "the choices are%s", buf_text(&list));
}

int word_mask_parse(const char *text, const char *const *names, size_t count, uint64_t *ret,
		    struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	const char *known[64];
	size_t bits[64], known_count = 0;
	uint64_t mask = 0;

	if (!copy)
		return error_no_memory(err);
	for (char *at = copy; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	for (size_t bit = 0; bit < count; bit++) {
		bits[known_count] = bit;
		known[known_count] = names[bit];
		known_count += names[bit] != NULL;
	}
	if (strcmp(text, "?") == 0)
		return refuse_with_list(known, known_count, err);
	for (char *rest = copy; rest;) {
		int index = text_pick(strsep(&rest, ","), known, known_count, err);

		TRY(index);
		mask |= UINT64_C(1) << bits[index];
	}
	*ret = mask;
	return 0;
}
