/* tests/unit/unit.h: cmocka, and the helpers that unit tests share. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define UNIT(name) static void name(void **state __attribute__((unused)))

void assert_contains(const char *text, const char *part);

/* The next number of the sequence that `seed` stands in, below `bound`. */
uint64_t random_below(uint64_t *seed, uint64_t bound);

/* Makes a folder that is removed when the test program exits, and returns its path. */
const char *scratch_folder(void);
