#include "recorder/host/perf_event.h"

#include <sys/syscall.h>

#include "common/shortage.h"
#include "recorder/host/privilege.h"

int counter_try(const union attr *attr, const struct counter_place *place)
{
	unsigned long flags = PERF_FLAG_FD_CLOEXEC | (place->cgroup ? PERF_FLAG_PID_CGROUP : 0);
	union attr copy = *attr; /* the kernel writes to it on E2BIG */

	privilege_raise(PRIVILEGE_EVENTS);
	long fd =
		syscall(SYS_perf_event_open, &copy, place->pid, place->cpu, place->group_fd, flags);
	privilege_lower(PRIVILEGE_EVENTS);
	return fd < 0 ? shortage_note(-errno) : (int)fd;
}

union attr counter_dummy(const struct perf_event_attr *like)
{
	return (union attr){ .perf = { .type = PERF_TYPE_SOFTWARE,
				       .size = PERF_ATTR_SIZE_VER5,
				       .config = PERF_COUNT_SW_DUMMY,
				       .exclude_kernel = 1,
				       .exclude_hv = 1,
				       .use_clockid = like && like->use_clockid,
				       .clockid = like ? like->clockid : 0 } };
}
