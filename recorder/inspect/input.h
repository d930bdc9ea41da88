/* recorder/inspect/input.h: opening the capture that a command line names. */
#pragma once
#include "common/reader.h"

/* The one word left after the options, or `fallback`, which may be NULL, if there is none. */
int input_path(int argc, char **argv, int first, const char *fallback, const char **ret,
	       struct error *err);

/* reader_open(), and events that the capture does not name are named after their attrs. */
int input_open(const char *path, unsigned flags, struct reader **ret, struct error *err);

/* Says what of the input the reader had to pass over. Call it at the end of the data. */
void input_say_unread(const struct capture *capture);
