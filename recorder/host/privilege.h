/* recorder/host/privilege.h: capabilities, through libcap.
 * A binary with file capabilities has them permitted, and effective only between a raise and its
 * lower. Root's are left as they are. Capabilities belong to a thread, so workers call these too.
 */
#pragma once
#include <sys/capability.h>

#include "common/error.h"

#ifndef CAP_PERFMON
#define CAP_PERFMON 38
#endif
#ifndef CAP_CHECKPOINT_RESTORE
#define CAP_CHECKPOINT_RESTORE 40
#endif

enum privilege {
	PRIVILEGE_EVENTS = 1,         /* perf_event_open, and what it may see */
	PRIVILEGE_LOCKED_MEMORY = 2,  /* rings, and io_uring set-up */
	PRIVILEGE_KERNEL_SYMBOLS = 4, /* addresses in /proc/kallsyms and /proc/modules, at open */
	PRIVILEGE_PROCESSES = 8,      /* other users' /proc/PID/maps, root and map_files */
	PRIVILEGE_FILES = 16,         /* tracefs, and images that only their owner may read */
};

/* Call first in main: it lowers what an ordinary user's process started with. */
void privilege_init(void);

/* Makes effective those of the capabilities for these purposes that are permitted. Lacking some is
 * no error; the call that needs them fails. Both keep errno. */
void privilege_raise(unsigned privileges);
void privilege_lower(unsigned privileges);

/* Whether the capability of that number, such as CAP_SYSLOG, is permitted. */
bool privilege_permitted(int capability);

/* Whether lrec is in a user namespace, whose capabilities count only for what it owns. */
bool privilege_is_confined(void);

/* Whether it is permitted, and counts for events, rings and kernel addresses, which are the host's.
 */
bool privilege_permitted_on_host(int capability);

/* Whether perf_event_paranoid does not bind this process: CAP_PERFMON, or CAP_SYS_ADMIN. */
bool privilege_may_monitor(void);

/* Gives up for good all that lrec was given. Call it with no other thread, or between fork and
 * exec. */
void privilege_shed(void);

/* The same, for root's too, which stay lost only under no_new_privs. Call it before an exec. */
void privilege_shed_roots(void);
