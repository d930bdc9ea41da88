/* recorder/commands/gate/session.h: the living processes of a run's session, according to /proc.
 * A process that has started a session of its own is not among them. */
#pragma once
#include <sys/types.h>

#include "common/buf.h"

/* Signals them all, in whichever process group. The leader must not have been reaped, or its number
 * may by now be a stranger's. */
void session_signal(pid_t leader, int number);

/* Replaces `out` with a list such as "12 (make), 15 (cc)", and returns whether there is any. */
bool session_list(pid_t leader, struct buf *out);
