/* common/text.h: making other people's text safe to show, and finding the name a typo meant. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

/* Appends valid UTF-8: a byte that is not part of a character becomes \xNN. */
void text_add_utf8(struct buf *out, const char *text);

/* The same, and control characters become \xNN too, so the result is one inert line. */
void text_add_printable(struct buf *out, const char *text);

/* Appends `text` as one shell word, quoted only if it needs it. */
void text_add_shell_word(struct buf *out, const char *text);

/* Set `typed`, zero the rest, and offer every valid name. `best` stays NULL if none is close. It
 * points at the string that was offered. */
struct nearest {
	const char *typed;
	const char *best;
	size_t distance;
};

/* Returns whether `name` is the new best. */
bool nearest_offer(struct nearest *nearest, const char *name);

/* Finds `word` among `count` names, or fails with the nearest and the list. Returns the index. */
int text_pick(const char *word, const char *const *names, size_t count, struct error *err);
