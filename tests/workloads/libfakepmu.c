/* Preloaded into a recorder, stands in for a PMU: hardware, cache and raw events open as cpu-clock.
 * The recorder's own attrs are untouched, so its file is the one that it would write. */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

long syscall(long number, ...) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	union {
		struct perf_event_attr attr;
		uint64_t room[64];
	} copy = { 0 };
	void *args[6];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		args[i] = va_arg(list, void *);
	va_end(list);

	const struct perf_event_attr *attr = args[0];

	if (number == SYS_perf_event_open && attr && attr->size <= sizeof(copy) &&
	    (attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE ||
	     attr->type == PERF_TYPE_RAW)) {
		memcpy(&copy, attr, attr->size ? attr->size : PERF_ATTR_SIZE_VER0);
		copy.attr.type = PERF_TYPE_SOFTWARE;
		copy.attr.config = PERF_COUNT_SW_CPU_CLOCK;
		copy.attr.sample_type &=
			~(uint64_t)PERF_SAMPLE_BRANCH_STACK; /* so take no samples */
		args[0] = &copy;
	}
	return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
