/* recorder/events/input.h: opening a capture to read, with a name for each of its events. */
#pragma once
#include "common/reader.h"

/* reader_open(), and events that the capture does not name are named for showing. */
int input_open(const char *path, unsigned flags, struct reader **ret, struct error *err);

/* Says what of the input the reader had to pass over. Call it at the end of the data. */
void input_say_unread(const struct capture *capture);

/* The part of that which is about the appendix. */
void input_say_appendix(const struct capture *capture);
