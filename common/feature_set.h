/* common/feature_set.h: a set of perf.data feature sections, as bytes. A zeroed set is empty. */
#pragma once
#include "common/buf.h"
#include "common/format.h"

#define APPENDIX_TYPES 16

struct features {
	uint64_t present[FEATURE_BITS / 64];
	struct buf bodies[FEATURE_BITS];
	struct buf appendix[APPENDIX_TYPES]; /* see appendix.h */
};

/* These two take a set's `present`, or the same bits in a file's header. */
static inline bool feature_bits_have(const uint64_t bits[static FEATURE_BITS / 64], unsigned bit)
{
	return bits[bit / 64] >> (bit % 64) & 1;
}

size_t feature_bits_count(const uint64_t bits[static FEATURE_BITS / 64]);

static inline bool features_has(const struct features *features, unsigned bit)
{
	return feature_bits_have(features->present, bit);
}

/* Marks the feature present, and returns its body, emptied, to be filled. */
struct buf *features_begin(struct features *features, unsigned bit);
void features_remove(struct features *features, unsigned bit);

/* Copies every feature and section of `from` into `to`, replacing those that it has. */
void features_merge(struct features *to, const struct features *from);

/* Whether any body ran out of memory. */
bool features_failed(const struct features *features);
void features_done(struct features *features);

/* Appends the format's string: a length, the text, and padding to a multiple of 64. */
void feature_add_string(struct buf *body, const char *text);

/* Makes a feature that is one string. */
void features_set_string(struct features *features, unsigned bit, const char *text);

/* The text of a feature that is one string, or NULL if it is absent or malformed. */
const char *features_string(const struct features *features, unsigned bit);

/* The body of a feature, or NULL if it is absent or shorter than `size`. */
const void *features_body(const struct features *features, unsigned bit, size_t size);
