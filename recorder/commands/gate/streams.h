/* recorder/commands/gate/streams.h: the standard streams of the measured command, alike for every
 * run. */
#pragma once
#include <sys/types.h>

#include "common/error.h"

struct streams {
	int input;   /* lrec's own standard input, or a copy of it in a file */
	off_t start; /* where each run begins to read, or -1 for a device */
	int null;
	int log; /* the latest run's standard error, or -1 when output is shown */
};

#define STREAMS_INIT                               \
	{                                          \
		.input = -1, .null = -1, .log = -1 \
	}

/* Reads a piped standard input to its end, for at most `timeout` ns unless that is 0. */
int streams_open(struct streams *streams, bool show_output, uint64_t timeout, struct error *err);
void streams_done(struct streams *streams);

/* Call before each run. */
int streams_rewind(const struct streams *streams, struct error *err);

/* For a child between fork and exec. */
void streams_install(const struct streams *streams, bool with_input);

/* Makes the end of the latest run's standard error the hint of `err`. */
void streams_quote_log(const struct streams *streams, struct error *err);
