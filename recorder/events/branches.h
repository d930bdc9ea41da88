/* recorder/events/branches.h: the words that choose which branches a sample holds. */
#pragma once
#include "common/error.h"

/* Reads a list, such as "any_call,u", in any case, as PERF_SAMPLE_BRANCH_ bits. */
int branches_parse(const char *text, uint64_t *ret, struct error *err);
