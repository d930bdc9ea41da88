/* recorder/embed/helper.h: reads an image's symbols in a process of their own.
 * Images are any user's, and libelf and liblzma were not written for that. The helper is lrec run
 * anew, so it has none of a capture's memory, and it is confined before it reads a byte. It serves
 * one image, so that one that takes it over can spoil no other's names. Its answer is untrusted. */
#pragma once
#include "common/error.h"
#include "recorder/symbols/symbols.h"

#define HELPER_NAME "lrec-symbols" /* its argv[0] */

/* Fills an empty table that may take up to `cap` bytes. `debug_fd` may be negative. It blocks, and
 * any thread may call it. A failure's message can follow "since". */
int helper_read_symbols(int fd, int debug_fd, uint64_t cap, struct symbols *table,
			struct error *err);

/* Whether a helper can be started and confined here. */
int helper_check(struct error *err);

_Noreturn void helper_main(void);

/* What the helper writes. The symbols follow it, and then their names. */
struct helper_answer {
	int32_t error;       /* a positive errno, or 0 */
	uint32_t unconfined; /* the confine_step that failed */
	uint32_t count, names_size;
};

/* The reading end, which gives up at `deadline` on CLOCK_MONOTONIC. Returns 0 if there is a sound
 * answer, which may tell of an error; or -EBADMSG, -EFBIG, -ETIMEDOUT or -errno. */
int helper_take_answer(int fd, uint64_t deadline, uint64_t cap, struct helper_answer *answer,
		       struct symbols *table);
