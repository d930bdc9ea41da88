/* common/feature_parse.h: reading the bodies of features, which are untrusted and unaligned. */
#pragma once
#include "common/feature_set.h"
#include "common/schema.h"
#include "common/units.h"

/* After an overrun every take gives 0, "" or NULL, so a series of takes needs one check. */
struct feature_cursor {
	const uint8_t *at;
	size_t left;
	bool overrun;
};

/* An absent feature reads as an empty one. */
struct feature_cursor feature_cursor(const struct features *features, unsigned bit);

const void *feature_take(struct feature_cursor *cursor, uint64_t size);
uint32_t feature_take_u32(struct feature_cursor *cursor);
uint64_t feature_take_u64(struct feature_cursor *cursor);
const char *feature_take_string(struct feature_cursor *cursor);

struct feature_build_id {
	const uint8_t *id;
	size_t size;
	const char *path;
};

/* Takes one entry of BUILD_ID. Returns false at the end or on an overrun. */
bool feature_take_build_id(struct feature_cursor *cursor, struct feature_build_id *ret);

/* perf's name less HEADER_, or BIT_N for an unknown one. */
struct unit_text feature_name(unsigned bit);
bool feature_is_string(unsigned bit);

/* Whether the body has its feature's shape, as far as lrec knows that. */
bool feature_is_sound(const struct features *features, unsigned bit);

/* Gives the events their names from EVENT_DESC, if it is there. Returns 0 or -ENOMEM. */
int features_name_events(const struct features *features, struct schema *schema);

/* Whether VERSION has `word`, such as "pruned", after the version itself. */
bool features_version_has(const struct features *features, const char *word);
