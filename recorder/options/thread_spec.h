/* recorder/options/thread_spec.h: how many workers a --threads specification stands for. Scripts
 * pass perf's forms, and which of them is given decides how much CPU compression may take. */
#pragma once
#include "common/error.h"

#define THREAD_SPEC_MAX 64

/* `text` is NULL, cpu, core, package, numa, perf's CPUS/AFFINITY:... or a number. The result is
 * from 1 to THREAD_SPEC_MAX. */
int thread_spec_count(const char *text, unsigned *ret, struct error *err);
