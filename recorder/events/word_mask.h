/* recorder/events/word_mask.h: lists of words that each stand for a bit. */
#pragma once
#include "common/error.h"

/* Reads words between commas, in any case. names[N] is bit N's, in lower case, or NULL.
 * The text "?" fails with the list of names. */
int word_mask_parse(const char *text, const char *const *names, size_t count, uint64_t *ret,
		    struct error *err);
