/* common/shortage.h: remembers that memory or descriptors ran out, or that a read failed.
 * Much of what lrec reads is optional, and its reader cannot tell a file that is not there from one
 * that could not be opened. So bufs, arrays, JSON, file.h and error_no_memory() note a shortage
 * here, as must any code that goes on without what it asked for. Any thread may call these. */
#pragma once
#include "common/base.h"

struct error;

/* Remembers `rc` if it is -ENOMEM, -EMFILE, -ENFILE or -EIO. Returns it. */
int shortage_note(int rc);

/* Fails if a shortage was noted since the last check. */
int shortage_check(struct error *err);
