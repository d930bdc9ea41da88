/* recorder/commands/gate/dump_file.h: reading one file of Callgrind's or Cachegrind's counts. */
#pragma once
#include <stdio.h>

#include "common/error.h"

struct dump_summary {
	uint64_t instructions;
	uint64_t part;                    /* from 1, in each process and after each exec */
	uint64_t first_block, last_block; /* a forked child numbers on from its parent */
	char trigger[32];                 /* the function whose entry caused it, or "" */
};

struct dump_cost {
	const char *context; /* a function, and with --separate-callers those that led to it */
	const char *object;  /* its file */
	uint64_t address;    /* with --dump-instr, as that file's headers have it; or 0 */
	uint64_t instructions;
};

typedef int dump_cost_fn(void *reader, const struct dump_cost *cost, struct error *err);

/* `take` may be NULL. It gets what each function did itself, maybe in several pieces. */
int dump_file_read(FILE *file, dump_cost_fn *take, void *reader, struct dump_summary *ret,
		   struct error *err);

/* Cuts the innermost function off *context, and returns it; or NULL at the end. */
char *dump_next_function(char **context);
