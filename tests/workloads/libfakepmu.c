/* Preloaded into a recorder, stands in for a PMU: hardware, cache and raw events open as cpu-clock.
 * The recorder's own attrs are untouched, so its file is the one that it would write. */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Six user registers have the layout of two branches: first comes their ABI, which is 2. The second
 * branch then starts at an address in the program. */
#ifdef __x86_64__
#define BRANCH_REGISTERS UINT64_C(0x707) /* ax, bx, cx; ip, flags, cs */
#else
#define BRANCH_REGISTERS UINT64_C(0x1c0000007) /* x0, x1, x2; lr, sp, pc */
#endif

/* With user registers of its own or a hardware index, an event must take no samples. */
static void imitate_branches(struct perf_event_attr *attr)
{
	if (!(attr->sample_type & PERF_SAMPLE_BRANCH_STACK))
		return;
	attr->sample_type &= ~(uint64_t)PERF_SAMPLE_BRANCH_STACK;
	attr->sample_type |= PERF_SAMPLE_REGS_USER;
	attr->sample_regs_user = BRANCH_REGISTERS;
}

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
		imitate_branches(&copy.attr);
		args[0] = &copy;
	}
	return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
