#include "common/feature_set.h"

#include <string.h>

size_t feature_bits_count(const uint64_t bits[static FEATURE_BITS / 64])
{
	size_t count = 0;

	for (size_t i = 0; i < FEATURE_BITS / 64; i++)
		count += (size_t)__builtin_popcountll(bits[i]);
	return count;
}

struct buf *features_begin(struct features *features, unsigned bit)
{
	features->present[bit / 64] |= UINT64_C(1) << (bit % 64);
	buf_clear(&features->bodies[bit]);
	return &features->bodies[bit];
}

void features_remove(struct features *features, unsigned bit)
{
	features->present[bit / 64] &= ~(UINT64_C(1) << (bit % 64));
	buf_done(&features->bodies[bit]);
}

void features_merge(struct features *to, const struct features *from)
{
	for (unsigned bit = 0; bit < FEATURE_BITS; bit++) {
		if (!features_has(from, bit))
			continue;
		buf_add(features_begin(to, bit), from->bodies[bit].data, from->bodies[bit].size);
		to->bodies[bit].failed |= from->bodies[bit].failed;
	}
	for (unsigned type = 0; type < APPENDIX_TYPES; type++) {
		const struct buf *body = &from->appendix[type];

		if (!body->size && !body->failed)
			continue;
		buf_clear(&to->appendix[type]);
		buf_add(&to->appendix[type], body->data, body->size);
		to->appendix[type].failed |= body->failed;
	}
}

bool features_failed(const struct features *features)
{
	for (unsigned bit = 0; bit < FEATURE_BITS; bit++)
		if (features->bodies[bit].failed)
			return true;
	for (unsigned type = 0; type < APPENDIX_TYPES; type++)
		if (features->appendix[type].failed)
			return true;
	return false;
}

void features_done(struct features *features)
{
	for (unsigned bit = 0; bit < FEATURE_BITS; bit++)
		features_remove(features, bit);
	for (unsigned type = 0; type < APPENDIX_TYPES; type++)
		buf_done(&features->appendix[type]);
}

void feature_add_string(struct buf *body, const char *text)
{
	size_t length = strlen(text);
	size_t padded = align_up(length + 1, 64);

	buf_add_u32(body, (uint32_t)padded);
	buf_add(body, text, length);
	buf_add_zeros(body, padded - length);
}

void features_set_string(struct features *features, unsigned bit, const char *text)
{
	feature_add_string(features_begin(features, bit), text);
}

const char *features_string(const struct features *features, unsigned bit)
{
	const char *body = features_body(features, bit, sizeof(uint32_t) + 1);

	if (!body ||
	    !memchr(body + sizeof(uint32_t), 0, features->bodies[bit].size - sizeof(uint32_t)))
		return NULL;
	return body + sizeof(uint32_t);
}

const void *features_body(const struct features *features, unsigned bit, size_t size)
{
	const struct buf *body = &features->bodies[bit];

	return features_has(features, bit) && body->size >= size ? body->data : NULL;
}
