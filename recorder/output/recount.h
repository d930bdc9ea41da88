/* recorder/output/recount.h: counting what a file really holds, once a failure has cut it short. */
#pragma once
#include "common/error.h"
#include "common/tally.h"

/* Reads the whole file, so it blocks. On failure too, free the result with tally_done(). */
int recount(int fd, const char *name, struct tally *ret, struct error *err);
