/* common/units.h: numbers, sizes and durations as text, the same in every locale.
 * Bad text is a usage error. */
#pragma once
#include "common/error.h"

/* Decimal, or hexadecimal after 0x. */
int parse_number(const char *text, uint64_t *ret, struct error *err);

/* Bytes, with an optional B, K, M, G or T (powers of 1024): 4096, 64K, 1.5GiB. */
int parse_size(const char *text, uint64_t *ret, struct error *err);

/* Nanoseconds from 250ms, 1.5s, 30m, 1h30m or 7d. A bare number is seconds. */
int parse_duration(const char *text, uint64_t *ret, struct error *err);

/* Returned by value, so format_size(n).text can be an argument of printf. */
struct unit_text {
	char text[32];
};

struct unit_text format_count(uint64_t count); /* 1,234,567 */
struct unit_text format_size(uint64_t bytes);  /* 355 B, 1.2 MiB */
struct unit_text format_duration(uint64_t ns); /* 1.2 ms, 3.0 s, 1h05m00s */
