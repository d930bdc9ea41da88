#include "writer/version.h"

#include "common/feature_parse.h"

void version_add_word(struct features *features, const char *word)
{
	AUTO(buf_done) struct buf text = { 0 };
	const char *before = features_string(features, FEATURE_VERSION);

	if (features_version_has(features, word))
		return;
	buf_printf(&text, "%s %s", before && *before ? before : FILE_VERSION_TEXT, word);
	features_set_string(features, FEATURE_VERSION, buf_text(&text));
	features->bodies[FEATURE_VERSION].failed |= text.failed;
}
