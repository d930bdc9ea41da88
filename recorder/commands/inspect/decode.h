/* recorder/commands/inspect/decode.h: attrs, features and times, in the terms that people read.
 * The text report and the JSON one share these, so they cannot disagree. */
#pragma once
#include "common/json.h"
#include "common/reader.h"

/* An object with the attr's fields that are not 0, under the kernel's names. Masks of named bits
 * are arrays of names, and other masks and addresses are hexadecimal strings. */
json_t *decode_attr(const union attr *attr);

/* What makes the kernel write a type of record. */
struct record_switch {
	const char *flag; /* the attr's field, or NULL if there is none */
	uint64_t value;   /* the largest of any event */
	const char *note; /* what else decides it, or NULL */
};

struct record_switch decode_switch(const struct schema *schema, uint32_t type);

/* Appends the gist of a feature, or nothing if only its size can be told. */
void decode_feature(const struct features *features, unsigned bit, struct buf *out);

/* Returned by value, like a struct unit_text. */
struct time_text {
	char text[64];
};

/* Seconds on the capture's own clock. */
struct time_text decode_time(uint64_t ns);

/* The same moment in UTC, as RFC 3339 has it. Empty without CLOCK_DATA, and for time 0. */
struct time_text decode_wall_time(const struct features *features, uint64_t ns);
