/* recorder/host/users.h: users' names and numbers. For the main thread only.
 * A static lrec cannot load the C library's NSS modules, so it knows only /etc/passwd. */
#pragma once
#include <sys/types.h>

#include "common/buf.h"
#include "common/error.h"

/* `text` is a name or a number. An unknown name is a usage error. */
int user_parse(const char *text, uid_t *ret, struct error *err);

/* Appends the user's name, or the number if it has none. */
void user_add_name(struct buf *out, uid_t user);
